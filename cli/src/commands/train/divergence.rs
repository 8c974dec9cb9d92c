//! Telling when a loss has blown up, which it does for some epochs before it overflows.

use warpmill::train::Epoch;
use warpmill_data::ScalingChoice;

/// A loss has blown up when it is this many times what it should be at most. From below that, a
/// lower rate finds its way back.
const GROWTH: f64 = 100.0;

/// The loss of the last epoch in `history`, if it has blown up.
pub fn blown_up_loss(history: &[Epoch], scaling: ScalingChoice) -> Option<f64> {
    let (last, earlier) = history.split_last()?;
    let blown_up = |loss_of: fn(&Epoch) -> Option<f64>, is_scaled: bool| {
        let (loss, lowest) = (loss_of(last)?, earlier.iter().filter_map(loss_of).reduce(f64::min));
        // With scaled data, a network that has learnt nothing has a loss of about 1.
        let usual = if is_scaled { 1.0 } else { lowest?.max(1.0) };
        (loss > GROWTH * usual).then_some(loss)
    };
    // One outlier can keep the validation loss high, so that is only compared with itself.
    let training = blown_up(|epoch| Some(epoch.training.loss), scaling != ScalingChoice::None);
    training.or_else(|| blown_up(|epoch| Some(epoch.validation?.loss), false))
}

/// Whether the weights after the first `epochs` of `history` are known to be worth going on from.
/// An epoch's training loss says little about its last steps, so something must come after it.
pub fn is_sound(history: &[Epoch], epochs: usize, scaling: ScalingChoice) -> bool {
    let Some(last) = history[..epochs].last() else { return false };
    let is_confirmed = match last.validation {
        Some(validation) if validation.loss <= GROWTH * last.training.loss.max(1.0) => true,
        _ => history.get(..=epochs).is_some_and(|it| blown_up_loss(it, scaling).is_none()),
    };
    is_confirmed && blown_up_loss(&history[..epochs], scaling).is_none()
}
