//! Serialises a `Duration` as a number of seconds.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serializer, de};

/// Any finite number from 0 up; one past `Duration`'s range means `Duration::MAX`.
pub(crate) fn to_duration(seconds: f64) -> Option<Duration> {
    let valid = seconds.is_finite() && seconds >= 0.0;
    valid.then(|| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

pub(crate) fn serialize<S: Serializer>(time: &Duration, output: S) -> Result<S::Ok, S::Error> {
    output.serialize_f64(time.as_secs_f64())
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<Duration, D::Error> {
    let seconds = f64::deserialize(input)?;
    let invalid = || de::Error::invalid_value(de::Unexpected::Float(seconds), &"0 or more seconds");
    to_duration(seconds).ok_or_else(invalid)
}
