//! A thread pool's settings.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::error::{check_range, truncate_text};
use super::{ConfigError, MAX_THREADS, XmlConfig, impl_section_config};

const MIN_STACK_SIZE: usize = 64 * 1024;

/// The settings of a [`ThreadPool`](crate::ThreadPool). Each field is also a setter, and a key of
/// the `<thread_pool>` section. In XML and through serde, times are in seconds.
///
/// ```
/// use tickpool::Config;
///
/// let from_xml = Config::from_xml_str("<thread_pool><max_create> 16 </max_create></thread_pool>")?;
/// assert_eq!(from_xml, Config::default().max_create(16));
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    /// How long a worker above `init_create` stays idle before it retires. Default 300 s.
    #[serde(with = "crate::seconds")]
    pub timeout: Duration,
    /// Workers started with the pool and never retired. May be 0. Default 1.
    pub init_create: usize,
    /// Workers added at once when a task waits and none is free. Default 2.
    pub pre_create: usize,
    /// The most workers there may be, up to 4096. Default 8.
    pub max_create: usize,
    /// The most tasks that may be accepted and not yet ended. Past it, only callbacks can add
    /// tasks, up to twice as many plus 65,536. Default 1,048,576.
    pub max_pending: usize,
    /// Whether CPU-bound tasks are limited, so that each busy tick thread keeps a core and the
    /// process stays within its CPU quota. Default true.
    pub protect_tick: bool,
    /// Each worker's stack in bytes, at least 65,536. The default, 0, means Rust's own default.
    pub stack_size: usize,
    /// Names the pool in logs and metrics, and its workers `name-0`, `name-1` and so on. Default
    /// `tickpool`.
    pub thread_name: String,
    /// A task that runs for longer is reported in a warning. 0 turns that off. Default 10 s.
    #[serde(with = "crate::seconds")]
    pub slow_task: Duration,
}

impl_section_config!(Config {
    timeout: Duration,
    init_create: usize,
    pre_create: usize,
    max_create: usize,
    max_pending: usize,
    protect_tick: bool,
    stack_size: usize,
    thread_name: impl Into<String>,
    slow_task: Duration,
});

impl Default for Config {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(300),
            init_create: 1,
            pre_create: 2,
            max_create: 8,
            max_pending: 1 << 20,
            protect_tick: true,
            stack_size: 0,
            thread_name: "tickpool".to_owned(),
            slow_task: Duration::from_secs(10),
        }
    }
}

impl Config {
    /// Reads the unnamed `<thread_pool>` section. [`XmlConfig`] has the rules, and named sections.
    pub fn from_xml_str(xml: &str) -> Result<Self, ConfigError> {
        XmlConfig::from_xml_str(xml)?.pool()
    }

    /// As [`from_xml_str`](Self::from_xml_str), from a file.
    pub fn from_xml_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::from_xml_files([path])
    }

    /// Merges each file into the ones before it, key by key, and validates the result.
    pub fn from_xml_files(
        paths: impl IntoIterator<Item: AsRef<Path>>,
    ) -> Result<Self, ConfigError> {
        XmlConfig::from_xml_files(paths)?.pool()
    }

    /// Checks the settings, as making or reconfiguring a pool does.
    pub fn validate(&self) -> Result<(), ConfigError> {
        check_range("max_create", self.max_create, 1..=MAX_THREADS)?;
        check_range("pre_create", self.pre_create, 1..=usize::MAX)?;
        check_range("max_pending", self.max_pending, 1..=usize::MAX)?;
        if self.init_create > self.max_create {
            let expected = format!("at most <max_create>, which is {}", self.max_create);
            let mut error = ConfigError::invalid_value("init_create", expected, self.init_create);
            error.other_key = Some("max_create");
            return Err(error);
        }
        if (1..MIN_STACK_SIZE).contains(&self.stack_size) {
            let expected = format!("at least {MIN_STACK_SIZE} bytes, or 0 for the default");
            return Err(ConfigError::invalid_value("stack_size", expected, self.stack_size));
        }
        if self.thread_name.is_empty() || self.thread_name.contains(char::is_control) {
            let expected = "a name without control characters";
            return Err(ConfigError::invalid_value(
                "thread_name",
                expected,
                truncate_text(&self.thread_name),
            ));
        }
        Ok(())
    }

    /// Whether a worker started under these settings also suits `other`.
    pub(crate) fn has_same_thread_settings(&self, other: &Self) -> bool {
        self.stack_size == other.stack_size && self.thread_name == other.thread_name
    }
}
