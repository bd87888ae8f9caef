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

/// A configuration struct that is read from one kind of XML section.
trait SectionConfig: Default {
    const KEYS: &[&str];

    /// Sets one of [`KEYS`](Self::KEYS) from `text`. The error describes the expected format.
    fn set_value(&mut self, key: &str, text: &str) -> Result<(), &'static str>;

    fn validate(&self) -> Result<(), ConfigError>;
}

/// Implements [`SectionConfig`] and a setter for each field, whose name is its key.
macro_rules! impl_section_config {
    ($name:ident { $($key:ident: $type:ty),* $(,)? }) => {
        impl $name {$(
            #[doc = concat!("Sets [`", stringify!($key), "`](#structfield.", stringify!($key), ").")]
            #[must_use]
            pub fn $key(mut self, $key: $type) -> Self {
                self.$key = $key.into();
                self
            }
        )*}

        impl super::SectionConfig for $name {
            const KEYS: &[&str] = &[$(stringify!($key)),*];

            fn set_value(&mut self, key: &str, text: &str) -> Result<(), &'static str> {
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
use impl_section_config;
