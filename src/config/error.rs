//! Configuration errors, with their file, line and key.

use std::fmt::{self, Debug, Display};
use std::io;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::Arc;

/// The maximum number of input characters that an error message quotes.
const MAX_QUOTED_CHARS: usize = 80;

/// A setting or file that cannot be used. It prints as one line, with the file, line and key as
/// far as there are any, and what was expected. If a file cannot be read, its `source` is the
/// `io::Error`.
///
/// ```
/// let xml = "<thread_pool>\n<max_create>many</max_create>\n</thread_pool>";
/// let error = tickpool::Config::from_xml_str(xml).unwrap_err();
/// assert_eq!(
///     error.to_string(),
///     r#"line 2: <max_create>: expected a whole number from 0 up, in digits only, found "many""#
/// );
/// ```
#[derive(Clone)]
pub struct ConfigError {
    pub(super) location: Location,
    pub(super) key: Option<String>,
    /// A second setting that could be changed instead.
    pub(super) other_key: Option<&'static str>,
    pub(super) problem: String,
    source: Option<Arc<io::Error>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Location {
    pub(super) file: Option<Arc<Path>>,
    pub(super) line: Option<usize>,
}

impl ConfigError {
    /// The file that contains the error.
    pub fn file(&self) -> Option<&Path> {
        self.location.file.as_deref()
    }

    /// The line of the error, counted from 1.
    pub fn line(&self) -> Option<usize> {
        self.location.line
    }

    /// The invalid setting or element.
    pub fn key(&self) -> Option<&str> {
        self.key.as_deref()
    }

    pub(super) fn new(key: Option<&str>, problem: impl Display) -> Self {
        Self {
            location: Location::default(),
            key: key.map(truncate_text),
            other_key: None,
            problem: problem.to_string(),
            source: None,
        }
    }

    pub(super) fn from_io_error(cause: io::Error) -> Self {
        let error = Self::new(None, format_args!("cannot read the file: {cause}"));
        Self { source: Some(cause.into()), ..error }
    }

    pub(super) fn invalid_value(key: &str, expected: impl Display, found: impl Debug) -> Self {
        Self::new(Some(key), format_args!("expected {expected}, found {found:?}"))
    }

    pub(super) fn with_location(mut self, location: &Location) -> Self {
        self.location = location.clone();
        self
    }
}

pub(super) fn check_range(
    key: &str,
    value: usize,
    range: RangeInclusive<usize>,
) -> Result<(), ConfigError> {
    if range.contains(&value) {
        return Ok(());
    }
    match range.into_inner() {
        (min, usize::MAX) => {
            Err(ConfigError::invalid_value(key, format_args!("at least {min}"), value))
        }
        (min, max) => Err(ConfigError::invalid_value(key, format_args!("{min} to {max}"), value)),
    }
}

pub(super) fn truncate_text(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{}, line {line}", file.display()),
            (Some(file), None) => write!(f, "{}", file.display()),
            (None, Some(line)) => write!(f, "line {line}"),
            (None, None) => Ok(()),
        }
    }
}

impl Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let location = Some(self.location.to_string()).filter(|location| !location.is_empty());
        let key = self.key.as_ref().map(|key| format!("<{key}>"));
        let parts: Vec<_> =
            [location, key, Some(self.problem.clone())].into_iter().flatten().collect();
        // Escapes control characters, so that input cannot inject newlines or terminal sequences.
        parts.join(": ").chars().try_for_each(|character| {
            if character.is_control() {
                write!(f, "{}", character.escape_debug())
            } else {
                write!(f, "{character}")
            }
        })
    }
}

/// The same as `Display`, since this is what `?` in `main` prints.
impl Debug for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

/// `problem` includes the text of `source`.
impl PartialEq for ConfigError {
    fn eq(&self, other: &Self) -> bool {
        (&self.location, &self.key, &self.problem) == (&other.location, &other.key, &other.problem)
    }
}

impl Eq for ConfigError {}

impl std::error::Error for ConfigError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.source.as_deref()?)
    }
}
