//! A run's figures, as text or JSON.

use super::meter::ProcessSample;
use hdrhistogram::Histogram;
use serde_json::{Map, Value};
use std::fmt;

#[derive(Default)]
pub struct BenchReport {
    figures: Vec<(String, f64)>,
    warnings: Vec<String>,
}

impl BenchReport {
    pub fn json(&self) -> Value {
        let number = |value: f64| match rounded(value) {
            whole if whole.fract() == 0.0 => Value::from(whole as i64),
            other => Value::from(other),
        };
        let figures = self.figures.iter().map(|(name, value)| (name.clone(), number(*value)));
        let mut object: Map<_, _> = figures.collect();
        object.insert("warnings".into(), self.warnings.clone().into());
        object.into()
    }

    /// Adds a figure, unless it is the result of a division by zero.
    pub(super) fn add(&mut self, name: impl Into<String>, value: f64) {
        if value.is_finite() {
            self.figures.push((name.into(), value));
        }
    }

    pub(super) fn append(&mut self, other: Self) {
        self.figures.extend(other.figures);
        self.warnings.extend(other.warnings);
    }

    pub(super) fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    /// Adds a count, and its rate by the clock and by the broker's CPU time.
    pub(super) fn add_rates(
        &mut self,
        name: &str,
        count: u64,
        from: ProcessSample,
        to: ProcessSample,
    ) {
        self.add(name, count as f64);
        self.add(format!("{name}_per_s"), count as f64 / to.seconds_since(from));
        if let Some(usage) = to.usage_since(from) {
            self.add(format!("{name}_per_cpu_s"), count as f64 / usage.cpu_s);
        }
    }

    /// Adds how much the broker's resident memory grew for each of `count`.
    pub(super) fn add_bytes_each(
        &mut self,
        name: &str,
        count: u64,
        from: ProcessSample,
        to: ProcessSample,
    ) {
        if let Some(usage) = to.usage_since(from) {
            self.add(name, usage.resident_bytes / count as f64);
        }
    }

    pub(super) fn add_broker_usage(&mut self, from: ProcessSample, to: ProcessSample) {
        if let (Some(used), Some(last)) = (to.usage_since(from), to.broker) {
            self.add("broker_cores", used.cpu_s / to.seconds_since(from));
            self.add("broker_resident_bytes", last.resident_bytes);
        }
    }

    pub(super) fn add_quantiles(&mut self, name: &str, times_ns: &Histogram<u64>) {
        if times_ns.is_empty() {
            return;
        }
        for (label, quantile) in [("p50", 0.5), ("p99", 0.99), ("p999", 0.999), ("max", 1.0)] {
            self.add(
                format!("{name}_{label}_us"),
                times_ns.value_at_quantile(quantile) as f64 / 1e3,
            );
        }
    }
}

impl fmt::Display for BenchReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, value) in &self.figures {
            writeln!(f, "{name:28} {:>12}", rounded(*value))?;
        }
        for warning in &self.warnings {
            writeln!(f, "warning: {warning}")?;
        }
        Ok(())
    }
}

/// Returns a histogram for nanoseconds up to a day, with three significant digits.
pub fn histogram() -> Histogram<u64> {
    Histogram::new_with_max(86_400_000_000_000, 3).expect("the bounds are valid")
}

fn rounded(value: f64) -> f64 {
    if value.abs() < 100.0 { (value * 100.0).round() / 100.0 } else { value.round() }
}
