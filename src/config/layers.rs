//! Merges files, and turns their sections into settings.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use super::error::{Location, truncate_text};
use super::sections::{CHECK_QUEUE, Entry, Section, THREAD_POOL, find_sections};
use super::{CheckQueueConfig, Config, ConfigError, SectionConfig};

const MAX_FILE_BYTES: usize = 4 << 20;

/// Every `<thread_pool>` and `<check_queue>` section of one or more XML files.
///
/// A section is the root or a child of any root, and all other elements are ignored. A later file
/// overrides an earlier one key by key; a missing or empty key keeps the earlier value. Files may
/// be up to 4 MiB long and 256 elements deep.
///
/// ```
/// let file = tickpool::XmlConfig::from_xml_str(
///     r#"<server>
///          <thread_pool> <timeout>60</timeout> </thread_pool>
///          <thread_pool name="db"> <max_create>2</max_create> </thread_pool>
///          <check_queue> <threads>3</threads> </check_queue>
///        </server>"#,
/// )?;
/// let db = file.named_pool("db")?;
/// assert_eq!((db.timeout.as_secs(), db.max_create), (60, 2));
/// assert_eq!(file.pool()?.max_create, 8);
/// assert_eq!(file.check_queue()?.threads, 3);
/// # anyhow::Ok(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct XmlConfig {
    /// The entries of each kind and name of section, in the order that they apply.
    sections: BTreeMap<(&'static str, Option<String>), Vec<Entry>>,
    last_file: Location,
}

impl XmlConfig {
    /// Reads one document.
    pub fn from_xml_str(xml: &str) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        config.merge_document(xml, xml.len())?;
        Ok(config)
    }

    /// Reads one file.
    pub fn from_xml_file(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::from_xml_files([path])
    }

    /// Reads files in order, each overriding the ones before it.
    pub fn from_xml_files(
        paths: impl IntoIterator<Item: AsRef<Path>>,
    ) -> Result<Self, ConfigError> {
        let mut config = Self::default();
        for path in paths {
            config.last_file.file = Some(path.as_ref().into());
            let mut bytes = Vec::new();
            File::open(path)
                .and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes))
                .map_err(|cause| {
                    ConfigError::from_io_error(cause).with_location(&config.last_file)
                })?;
            config.merge_document(&encoding_rs::UTF_8.decode(&bytes).0, bytes.len())?;
        }
        Ok(config)
    }

    /// The unnamed `<thread_pool>`, or the defaults if there is none.
    pub fn pool(&self) -> Result<Config, ConfigError> {
        resolve_settings(
            Config::default(),
            self.find_entries(THREAD_POOL, None).into_iter().flatten(),
        )
    }

    /// `<thread_pool name="...">`, which must exist, over the unnamed section. Its `thread_name`
    /// defaults to its name, and is not inherited.
    pub fn named_pool(&self, name: &str) -> Result<Config, ConfigError> {
        let named_entries = self.find_entries(THREAD_POOL, Some(name)).ok_or_else(|| {
            let names: Vec<_> = self.pool_names().map(truncate_text).take(8).collect();
            self.make_error(
                Some(THREAD_POOL),
                format_args!("expected one named {name:?}, found the names {names:?}"),
            )
        })?;
        let inherited = self.find_entries(THREAD_POOL, None).into_iter().flatten();
        let inherited = inherited.filter(|entry| entry.key != "thread_name");
        resolve_settings(Config::default().thread_name(name), inherited.chain(named_entries))
    }

    /// The names of the named `<thread_pool>` sections, sorted.
    pub fn pool_names(&self) -> impl Iterator<Item = &str> {
        self.sections.keys().filter_map(|(_, name)| name.as_deref())
    }

    /// The `<check_queue>` section, or the defaults if there is none.
    pub fn check_queue(&self) -> Result<CheckQueueConfig, ConfigError> {
        resolve_settings(
            CheckQueueConfig::default(),
            self.find_entries(CHECK_QUEUE, None).into_iter().flatten(),
        )
    }

    fn find_entries(&self, kind: &'static str, name: Option<&str>) -> Option<&Vec<Entry>> {
        self.sections.get(&(kind, name.map(str::to_owned)))
    }

    fn make_error(&self, key: Option<&str>, problem: impl std::fmt::Display) -> ConfigError {
        ConfigError::new(key, problem).with_location(&self.last_file)
    }

    fn merge_document(&mut self, xml: &str, byte_count: usize) -> Result<(), ConfigError> {
        if byte_count > MAX_FILE_BYTES {
            return Err(self.make_error(None, "expected at most 4 MiB of XML, found more"));
        }
        let mut first_locations = HashMap::new();
        for section in find_sections(xml, &self.last_file)? {
            let id = (section.kind, section.name.clone());
            if let Some(first) = first_locations.insert(id.clone(), section.location.clone()) {
                return Err(make_duplicate_error(section.kind, &first, &section.location));
            }
            match section.kind {
                THREAD_POOL => check_entries::<Config>(&section)?,
                _ => check_entries::<CheckQueueConfig>(&section)?,
            }
            let non_empty_entries =
                section.entries.into_iter().filter(|entry| !entry.text.is_empty());
            self.sections.entry(id).or_default().extend(non_empty_entries);
        }
        Ok(())
    }
}

fn make_duplicate_error(key: &str, first: &Location, duplicate: &Location) -> ConfigError {
    let first_line = Location { file: None, line: first.line };
    ConfigError::new(Some(key), format_args!("expected it once, but it is on {first_line} too"))
        .with_location(duplicate)
}

/// Rejects errors that no later file can override: unknown or duplicate keys, and malformed values.
fn check_entries<T: SectionConfig>(section: &Section) -> Result<(), ConfigError> {
    let mut scratch = T::default();
    for (index, entry) in section.entries.iter().enumerate() {
        if !T::KEYS.contains(&&*entry.key) {
            let problem = format!(
                "unknown key in <{}>, expected one of {}",
                section.kind,
                T::KEYS.join(", ")
            );
            return Err(ConfigError::new(Some(&entry.key), problem).with_location(&entry.location));
        }
        if let Some(first) = section.entries[..index].iter().find(|other| other.key == entry.key) {
            return Err(make_duplicate_error(&entry.key, &first.location, &entry.location));
        }
        if !entry.text.is_empty() {
            apply_entry(&mut scratch, entry)?;
        }
    }
    Ok(())
}

fn apply_entry(settings: &mut impl SectionConfig, entry: &Entry) -> Result<(), ConfigError> {
    let make_parse_error =
        |expected| ConfigError::invalid_value(&entry.key, expected, truncate_text(&entry.text));
    settings
        .set_value(&entry.key, &entry.text)
        .map_err(|expected| make_parse_error(expected).with_location(&entry.location))
}

/// Applies `entries` and validates the result. An error has the location of the last entry that
/// sets one of its keys.
fn resolve_settings<'a, T: SectionConfig>(
    mut settings: T,
    entries: impl DoubleEndedIterator<Item = &'a Entry> + Clone,
) -> Result<T, ConfigError> {
    entries.clone().try_for_each(|entry| apply_entry(&mut settings, entry))?;
    let Err(error) = settings.validate() else {
        return Ok(settings);
    };
    let sets_invalid_key =
        |entry: &&Entry| [error.key(), error.other_key].contains(&Some(&entry.key));
    Err(match entries.rev().find(sets_invalid_key) {
        Some(entry) => error.with_location(&entry.location),
        None => error,
    })
}
