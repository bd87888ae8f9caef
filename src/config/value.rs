//! Parses the text of a setting.

use std::time::Duration;

use crate::seconds;

pub(super) trait Value: Sized {
    /// Parses trimmed `text`. The error describes the expected format.
    fn parse(text: &str) -> Result<Self, &'static str>;
}

impl Value for usize {
    fn parse(text: &str) -> Result<Self, &'static str> {
        text.parse().map_err(|_| "a whole number from 0 up, in digits only")
    }
}

impl Value for Duration {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let duration = text.parse().ok().and_then(seconds::to_duration);
        duration.ok_or("a number of seconds from 0 up, such as 300 or 0.5")
    }
}

impl Value for bool {
    fn parse(text: &str) -> Result<Self, &'static str> {
        match &*text.to_ascii_lowercase() {
            "true" | "1" => Ok(true),
            "false" | "0" => Ok(false),
            _ => Err("true or false"),
        }
    }
}

impl Value for String {
    fn parse(text: &str) -> Result<Self, &'static str> {
        if text.contains(char::REPLACEMENT_CHARACTER) {
            Err("text saved as UTF-8 or UTF-16")
        } else {
            Ok(text.to_owned())
        }
    }
}
