//! The text of a user's error, made safe for a log line.

use std::fmt::{self, Debug, Write};

use crate::unwind;

/// Enough for a database's message with its constraint's name, and short of a backtrace.
const MAX_BYTE_COUNT: usize = 400;

/// Escapes control characters, and fails once it is full, which ends the formatting early.
struct BoundedText(String);

impl Write for BoundedText {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for character in text.chars() {
            if self.0.len() >= MAX_BYTE_COUNT {
                return Err(fmt::Error);
            }
            match character {
                '"' | '\'' | '\\' => self.0.push(character),
                _ => self.0.extend(character.escape_debug()),
            }
        }
        Ok(())
    }
}

/// One line of bounded length.
#[cold]
pub(crate) fn format_error(error: &dyn Debug) -> String {
    let mut text = BoundedText(String::new());
    let result = unwind::catch_panic(|| write!(text, "{error:?}")).map_err(unwind::drop_payload);
    if result != Ok(Ok(())) {
        text.0.push('…');
    }
    text.0
}
