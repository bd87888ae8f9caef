//! Serialises a `Duration` as a number of seconds.

use std::time::Duration;

use serde::{Deserialize, Deserializer, Serializer, de};

/// Returns `None` if `seconds` is negative or not finite. Saturates at `Duration::MAX`.
pub(crate) fn to_duration(seconds: f64) -> Option<Duration> {
    let is_valid = seconds.is_finite() && seconds >= 0.0;
    is_valid.then(|| Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

pub(crate) fn serialize<S: Serializer>(
    duration: &Duration,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(duration.as_secs_f64())
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Duration, D::Error> {
    let seconds = f64::deserialize(deserializer)?;
    let make_error =
        || de::Error::invalid_value(de::Unexpected::Float(seconds), &"0 or more seconds");
    to_duration(seconds).ok_or_else(make_error)
}
