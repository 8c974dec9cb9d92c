//! The members' epochs as one history.

use warpmill::train::{Epoch, Metrics, Session};

/// Adds the mean of each further epoch that every member has ended, or will never reach.
pub fn extend(history: &mut Vec<Epoch>, sessions: &[Session]) {
    while let Some(epoch) = mean_epoch(sessions, history.len()) {
        history.push(epoch);
    }
}

fn mean_epoch(sessions: &[Session], index: usize) -> Option<Epoch> {
    let mut mean = *sessions.iter().find_map(|session| session.history().get(index))?;
    let own = sessions.iter().map(|session| {
        let last = session.history().last().filter(|_| session.is_finished());
        session.history().get(index).or(last)
    });
    let epochs: Vec<&Epoch> = own.collect::<Option<_>>()?;
    mean.training = mean_metrics(epochs.iter().map(|epoch| epoch.training))?;
    mean.validation = mean_metrics(epochs.iter().filter_map(|epoch| epoch.validation));
    mean.elapsed = epochs.iter().map(|epoch| epoch.elapsed).max()?;
    Some(mean)
}

fn mean_metrics(all: impl Iterator<Item = Metrics> + Clone) -> Option<Metrics> {
    let (mut mean, count) = (all.clone().next()?, all.clone().count() as f64);
    mean.loss = all.clone().map(|metrics| metrics.loss).sum::<f64>() / count;
    mean.accuracy = all.map(|metrics| metrics.accuracy).sum::<Option<f64>>().map(|sum| sum / count);
    Some(mean)
}
