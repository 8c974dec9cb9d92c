//! Ways to give each class a weight in the loss.

use std::str::FromStr;

use crate::names::Categories;
use crate::text::{counted, listed, shortened};
use crate::weights::checked_weight;
use crate::{Error, Result, TrainingData};

/// The most classes that a message names.
const MOST_LISTED: usize = 10;

/// Each class's weight in the loss. It parses from `balanced`, `cat=1,dog=5` or `1,5`.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum ClassWeights {
    /// Every class counts as much in all, as in scikit-learn.
    Balanced,
    /// These classes have these weights, and all others 1.
    ByName(Vec<(String, f32)>),
    /// One for each of [`Recipe::classes`](crate::Recipe::classes).
    InOrder(Vec<f32>),
}

impl ClassWeights {
    /// The weight of each class of `data`.
    pub fn resolve(&self, data: &TrainingData) -> Result<Vec<f32>> {
        self.of_classes(data.recipe.classes(), &data.class_counts)
    }

    /// A weight for each of `classes`, which have `counts` training rows.
    fn of_classes(&self, classes: &[String], counts: &[f64]) -> Result<Vec<f32>> {
        ensure!(
            !classes.is_empty(),
            problem!(Options, "class weights need labels with one class a row")
                .advise("{} weighs any rows", &[crate::Setting::RowWeights])
        );
        let weights = match self {
            Self::Balanced => {
                // As in scikit-learn, only the classes that occur share the total.
                let occurring = counts.iter().filter(|&&count| count > 0.0).count();
                let mean = counts.iter().sum::<f64>() / occurring as f64;
                let weight = |&count: &f64| if count > 0.0 { (mean / count) as f32 } else { 1.0 };
                counts.iter().map(weight).collect()
            }
            Self::InOrder(weights) => {
                ensure!(
                    weights.len() == classes.len(),
                    Options,
                    "the list has {}, but there are {} classes: {}",
                    counted(weights.len(), "weight"),
                    classes.len(),
                    listed(classes, MOST_LISTED)
                );
                weights.clone()
            }
            Self::ByName(pairs) => {
                let (known, mut weights) = (Categories::new(classes), vec![None; classes.len()]);
                for (name, weight) in pairs {
                    let (found, name) = (known.find(name), shortened(name));
                    let Some(class) = found else {
                        let (count, all) = (classes.len(), listed(classes, MOST_LISTED));
                        bail!(Options, "there is no class \"{name}\" among the {count}: {all}")
                    };
                    let is_new = weights[class].replace(*weight).is_none();
                    ensure!(is_new, Options, "the class \"{name}\" is given a weight twice");
                }
                weights.into_iter().map(|weight| weight.unwrap_or(1.0)).collect()
            }
        };
        ensure!(
            weights.iter().zip(counts).any(|(&weight, &count)| weight != 0.0 && count > 0.0),
            Options,
            "every class of the training rows has weight 0"
        );
        Ok(weights)
    }
}

impl FromStr for ClassWeights {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let forms = || problem!(Options, "give balanced, or weights like cat=1,dog=5 or 1,5");
        let weight = |text: &str| -> Result<f32> {
            let number = text.trim().parse().map_err(|_| forms())?;
            checked_weight(number).map_err(|problem| Error::from(*problem))
        };
        if text.eq_ignore_ascii_case("balanced") {
            return Ok(Self::Balanced);
        }
        if !text.contains('=') {
            return text.split(',').map(weight).collect::<Result<_>>().map(Self::InOrder);
        }
        // A class's name may have commas and equals signs of its own.
        let (mut pairs, mut pair) = (Vec::new(), String::new());
        for part in text.split(',') {
            pair += part;
            match pair.rsplit_once('=').filter(|(_, number)| number.trim().parse::<f64>().is_ok()) {
                Some((name, number)) => {
                    pairs.push((name.trim().to_owned(), weight(number)?));
                    pair.clear();
                }
                None => pair.push(','),
            }
        }
        ensure!(pair.is_empty(), forms());
        Ok(Self::ByName(pairs))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn weights(text: &str, classes: &[&str], counts: &[f64]) -> Vec<f32> {
        let classes: Vec<String> = classes.iter().map(|&class| class.into()).collect();
        text.parse::<ClassWeights>().unwrap().of_classes(&classes, counts).unwrap()
    }

    #[test]
    fn balanced_class_weights_pass_over_a_class_with_no_training_row() {
        assert_eq!(weights("balanced", &["a", "b", "c"], &[8.0, 0.0, 2.0]), [0.625, 1.0, 2.5]);
    }

    #[test]
    fn class_weights_take_any_name() {
        let classes = ["<=50K", "Paris, TX", "-1", "other"];
        let got = weights("-1.0=4, paris, tx=3,<=50K=2", &classes, &[1.0; 4]);
        assert_eq!(got, [2.0, 3.0, 4.0, 1.0]);
    }
}
