//! Figures that carry their noise.
//!
//! The noise is found by the bootstrap. A figure is computed once from the rounds that were run, and
//! again from each of many samples that are drawn from those rounds with replacement. Arithmetic
//! works on all of these alike, so a ratio, a mean or a maximum of estimates has its own noise.

use std::fmt;
use std::ops::Div;

use crate::table::{decimals, number};

/// Fewer rounds than this say too little about their own spread.
pub const LEAST_ROUNDS: usize = 5;
const RESAMPLES: usize = 400;
/// The resamples that are left out at each end, which leaves 95%.
const TAIL: usize = RESAMPLES / 40;

#[derive(Clone, Debug)]
pub struct Estimate {
    pub value: f64,
    /// The figure from each resample, or NaN where the rounds were too few.
    resampled: Vec<f64>,
}

/// The rounds of one experiment, and the resamples of them. Contestants that took turns share one,
/// so that a disturbance which slowed them all is no noise in their ratio.
pub struct Rounds {
    all: Vec<usize>,
    resamples: Vec<Vec<usize>>,
}

impl Rounds {
    pub fn new(count: usize) -> Rounds {
        let resample = |_| (0..count).map(|_| fastrand::usize(..count)).collect();
        Rounds { all: (0..count).collect(), resamples: (0..RESAMPLES).map(resample).collect() }
    }

    /// Estimates `statistic`, which is given the numbers of the rounds to use.
    pub fn estimate(&self, statistic: impl Fn(&[usize]) -> f64) -> Estimate {
        let is_enough = self.all.len() >= LEAST_ROUNDS;
        let again = |rounds: &Vec<usize>| if is_enough { statistic(rounds) } else { f64::NAN };
        Estimate {
            value: statistic(&self.all),
            resampled: self.resamples.iter().map(again).collect(),
        }
    }

    /// The median of `samples`, which has one for each round.
    pub fn median(&self, samples: &[f64]) -> Estimate {
        self.estimate(|rounds| median(rounds.iter().map(|&round| samples[round]).collect()))
    }
}

pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    (samples[(samples.len() - 1) / 2] + samples[samples.len() / 2]) / 2.0
}

pub fn geometric_mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let logs: Vec<_> = values.into_iter().map(f64::ln).collect();
    (logs.iter().sum::<f64>() / logs.len() as f64).exp()
}

impl Estimate {
    fn combine(parts: &[Estimate], how: impl Fn(Vec<f64>) -> f64) -> Estimate {
        let again = |index: usize| how(parts.iter().map(|part| part.resampled[index]).collect());
        Estimate {
            value: how(parts.iter().map(|part| part.value).collect()),
            resampled: (0..RESAMPLES).map(again).collect(),
        }
    }

    pub fn geometric_mean(parts: impl IntoIterator<Item = Estimate>) -> Estimate {
        Estimate::combine(&Vec::from_iter(parts), geometric_mean)
    }

    pub fn largest(parts: impl IntoIterator<Item = Estimate>) -> Estimate {
        let largest = |values: Vec<f64>| values.into_iter().fold(f64::NAN, f64::max);
        Estimate::combine(&Vec::from_iter(parts), largest)
    }

    /// The distance to the farther end of the resamples' middle 95%, rounded up to the digits that are
    /// shown. There is none if the rounds were too few to tell.
    fn noise(&self) -> Option<f64> {
        if self.resampled.iter().any(|it| it.is_nan()) {
            return None;
        }
        let mut sorted = self.resampled.clone();
        sorted.sort_by(f64::total_cmp);
        let noise = (self.value - sorted[TAIL]).max(sorted[RESAMPLES - 1 - TAIL] - self.value);
        let scale = 10f64.powi(decimals(self.value) as i32);
        Some((noise * scale).ceil() / scale)
    }

    /// Where the true figure probably lies.
    pub fn interval(&self) -> Option<(f64, f64)> {
        self.noise().map(|noise| ((self.value - noise).max(0.0), self.value + noise))
    }

    /// As a comparison. One that cannot be told from 1 is withheld, and only its interval is given.
    pub fn as_ratio(&self) -> String {
        match self.interval() {
            Some((low, high)) if low <= 1.0 && 1.0 <= high && low < high => {
                format!("{low:.2} to {high:.2}")
            }
            _ => self.to_string(),
        }
    }
}

/// A figure that repeats, such as a count.
impl From<f64> for Estimate {
    fn from(value: f64) -> Estimate {
        Estimate { value, resampled: vec![value; RESAMPLES] }
    }
}

impl Div for &Estimate {
    type Output = Estimate;

    fn div(self, divisor: &Estimate) -> Estimate {
        Estimate::combine(&[self.clone(), divisor.clone()], |pair| pair[0] / pair[1])
    }
}

impl Div<f64> for &Estimate {
    type Output = Estimate;

    fn div(self, divisor: f64) -> Estimate {
        self / &Estimate::from(divisor)
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (value, decimals) = (self.value, decimals(self.value));
        match self.noise() {
            None => write!(f, "{value:.decimals$} ± ?"),
            Some(0.0) => f.write_str(&number(value)),
            Some(noise) => write!(f, "{value:.decimals$} ± {noise:.decimals$}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 200 races, of 7 rounds with 10% of noise, show a difference when the truth is `ratio`.
    fn differences_found(ratio: f64) -> usize {
        fastrand::seed(1);
        let shows_difference = |_: &usize| {
            let rounds = Rounds::new(7);
            let [ours, theirs] = [ratio, 1.0]
                .map(|time| rounds.median(&[(); 7].map(|()| time * (1.0 + 0.1 * fastrand::f64()))));
            !(&ours / &theirs).as_ratio().contains(" to ")
        };
        (0..200).filter(shows_difference).count()
    }

    #[test]
    fn noise_is_seldom_taken_for_a_difference() {
        assert!(differences_found(1.0) <= 10);
    }

    #[test]
    fn a_difference_beyond_the_noise_is_shown() {
        assert!(differences_found(1.15) >= 190);
    }

    #[test]
    fn a_figure_says_how_well_it_is_known() {
        fastrand::seed(1);
        assert_eq!(Estimate::from(2.0).to_string(), "2");
        assert_eq!(Rounds::new(2).median(&[1.0, 3.0]).to_string(), "2.00 ± ?");
        assert_eq!(Rounds::new(5).median(&[1.5, 2.0, 2.0, 2.0, 2.25]).to_string(), "2.00 ± 0.50");
    }
}
