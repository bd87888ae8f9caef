//! Settings, and reading them from XML.

mod check_queue;
mod error;
mod layers;
mod pool;
mod sections;
mod value;

pub use check_queue::CheckQueueConfig;
pub use error::ConfigError;
pub use layers::XmlConfig;
pub use pool::Config;

/// The most threads that a pool or a check queue may have.
const MAX_THREADS: usize = 4096;

/// What one kind of section configures.
trait Settings: Default {
    const KEYS: &[&str];

    /// Sets one of [`KEYS`](Self::KEYS) from its text, or says what was expected.
    fn set(&mut self, key: &str, text: &str) -> Result<(), &'static str>;

    fn validate(&self) -> Result<(), ConfigError>;
}

/// Implements [`Settings`] and a setter for each field, whose name is its key.
macro_rules! settings {
    ($name:ident { $($key:ident: $type:ty),* $(,)? }) => {
        impl $name {$(
            #[doc = concat!("Sets [`", stringify!($key), "`](#structfield.", stringify!($key), ").")]
            #[must_use]
            pub fn $key(mut self, $key: $type) -> Self {
                self.$key = $key.into();
                self
            }
        )*}

        impl super::Settings for $name {
            const KEYS: &[&str] = &[$(stringify!($key)),*];

            fn set(&mut self, key: &str, text: &str) -> Result<(), &'static str> {
                $(if key == stringify!($key) {
                    self.$key = super::value::Value::parse(text)?;
                })*
                Ok(())
            }

            fn validate(&self) -> Result<(), super::ConfigError> {
                self.validate()
            }
        }
    };
}
use settings;
