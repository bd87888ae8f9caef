//! Finds this crate's sections in an XML document, and the text of their keys.

use quick_xml::events::{BytesStart, Event};
use quick_xml::{Reader, XmlVersion, escape};

use super::error::{ConfigError, Location, truncate_text};

pub(super) const THREAD_POOL: &str = "thread_pool";
pub(super) const CHECK_QUEUE: &str = "check_queue";
const MAX_DEPTH: usize = 256;

pub(super) struct Section {
    /// [`THREAD_POOL`] or [`CHECK_QUEUE`].
    pub(super) kind: &'static str,
    pub(super) name: Option<String>,
    pub(super) location: Location,
    pub(super) entries: Vec<Entry>,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub(super) key: String,
    /// Trimmed, and without comments.
    pub(super) text: String,
    pub(super) location: Location,
}

/// `file` is the location of the document as a whole.
pub(super) fn find_sections(xml: &str, file: &Location) -> Result<Vec<Section>, ConfigError> {
    // The reader would skip a byte order mark without counting it in its positions.
    let xml = xml.trim_start_matches('\u{feff}');
    let mut reader = Reader::from_str(xml);
    reader.config_mut().allow_dangling_amp = true;
    reader.config_mut().expand_empty_elements = true;
    let mut scanner = Scanner {
        reader,
        xml,
        counted_offset: 0,
        location: Location { line: Some(1), ..file.clone() },
        open_elements: Vec::new(),
        sections: Vec::new(),
    };
    scanner.read_document()?;
    Ok(scanner.sections)
}

/// What an element contains, apart from comments and processing instructions.
enum Node<'x> {
    Element(BytesStart<'x>),
    Text(String),
}

/// Whether an element may have a `name` attribute.
#[derive(Clone, Copy, PartialEq, Eq)]
enum NameAttribute {
    Allowed,
    Forbidden,
}

struct Scanner<'x> {
    reader: Reader<&'x [u8]>,
    xml: &'x str,
    /// The offset up to which line breaks have been counted.
    counted_offset: usize,
    /// The start location of the last node read.
    location: Location,
    /// The enclosing elements of that node, each with its start location.
    open_elements: Vec<(BytesStart<'x>, Location)>,
    sections: Vec<Section>,
}

impl<'x> Scanner<'x> {
    fn read_document(&mut self) -> Result<(), ConfigError> {
        let Some(root) = self.read_next_element()? else {
            return Err(self.make_error(None, "expected an XML document, found no element"));
        };
        let misspelling = self.reject_misspelling(&root);
        if !self.read_section(&root)? {
            self.read_root_children()?;
            // A root may have any name, as long as it is not meant to be the section itself.
            if self.sections.is_empty() {
                misspelling?;
            }
        }
        match self.read_next_element()? {
            Some(second) => {
                Err(self
                    .make_error(Some(second.name().0), "expected one root element, found a second"))
            }
            None => Ok(()),
        }
    }

    fn read_root_children(&mut self) -> Result<(), ConfigError> {
        // The first section of each kind that is one level too deep.
        let mut misplaced = [(THREAD_POOL, None), (CHECK_QUEUE, None)];
        while let Some(node) = self.read_next_node()? {
            if let Node::Element(child) = node
                && !self.read_section(&child)?
            {
                self.reject_misspelling(&child)?;
                if let key @ ("init_create" | "pre_create" | "max_create") = child.name().0 {
                    return Err(
                        self.make_error(Some(key), "expected it inside a <thread_pool> section")
                    );
                }
                let depth = self.open_elements.len();
                while self.open_elements.len() >= depth {
                    if let Some(Node::Element(element)) = self.read_next_node()?
                        && self.open_elements.len() == depth + 1
                        && let Some((kind, error)) =
                            misplaced.iter_mut().find(|candidate| candidate.0 == element.name().0)
                    {
                        error.get_or_insert_with(|| {
                            let parent = truncate_text(child.name().0);
                            let problem = format!(
                                "expected it directly inside the root, found it inside <{parent}>"
                            );
                            self.make_error(Some(kind), problem)
                        });
                    }
                }
            }
        }
        // If the root has a section of the same kind, the nested one belongs to another program.
        let is_missing = |kind| self.sections.iter().all(|section| section.kind != kind);
        misplaced
            .into_iter()
            .find_map(|(kind, error)| error.filter(|_| is_missing(kind)))
            .map_or(Ok(()), Err)
    }

    fn reject_misspelling(&self, element: &BytesStart<'_>) -> Result<(), ConfigError> {
        let normalize_name =
            |name: &str| truncate_text(name).to_lowercase().replace(['_', '-', '.'], "");
        let found = normalize_name(element.local_name().into_inner());
        let is_similar = |kind: &&str| strsim::osa_distance(&normalize_name(kind), &found) <= 2;
        match [THREAD_POOL, CHECK_QUEUE].into_iter().find(is_similar) {
            Some(kind) => Err(self.make_error(
                Some(element.name().0),
                format_args!("expected the spelling <{kind}>"),
            )),
            None => Ok(()),
        }
    }

    /// Reads `element` to its end if it is a known section, and returns whether it is.
    fn read_section(&mut self, element: &BytesStart<'x>) -> Result<bool, ConfigError> {
        let Some(kind) =
            [THREAD_POOL, CHECK_QUEUE].into_iter().find(|kind| *kind == element.name().0)
        else {
            return Ok(false);
        };
        let name_attribute =
            if kind == THREAD_POOL { NameAttribute::Allowed } else { NameAttribute::Forbidden };
        let mut section = Section {
            kind,
            name: self.read_name_attribute(element, name_attribute)?,
            location: self.location.clone(),
            entries: Vec::new(),
        };
        while let Some(key) = self.read_next_element()? {
            section.entries.push(self.read_entry(&key)?);
        }
        self.sections.push(section);
        Ok(true)
    }

    fn read_entry(&mut self, element: &BytesStart<'x>) -> Result<Entry, ConfigError> {
        self.read_name_attribute(element, NameAttribute::Forbidden)?;
        let key = element.name().0;
        let location = self.location.clone();
        let mut text = String::new();
        while let Some(node) = self.read_next_node()? {
            match node {
                Node::Text(part) => text += &part,
                Node::Element(inner) => {
                    let problem =
                        format!("expected a value, found <{}>", truncate_text(inner.name().0));
                    return Err(ConfigError::new(Some(key), problem).with_location(&location));
                }
            }
        }
        let key = key.to_owned();
        let text = text.trim().to_owned();
        Ok(Entry { key, text, location })
    }

    /// Returns the `name` attribute. Rejects other attributes, which would be ignored settings.
    fn read_name_attribute(
        &self,
        element: &BytesStart<'_>,
        name_attribute: NameAttribute,
    ) -> Result<Option<String>, ConfigError> {
        let make_error =
            |problem: &dyn std::fmt::Display| self.make_error(Some(element.name().0), problem);
        let mut name = None;
        // The reader's own check for duplicates takes quadratic time.
        for attribute in element.attributes().with_checks(false) {
            let attribute = attribute.map_err(|cause| make_error(&cause))?;
            match attribute.key.0 {
                "name" if name_attribute == NameAttribute::Allowed && name.is_none() => {
                    let value = attribute.normalized_value(XmlVersion::Implicit1_0);
                    let value =
                        value.map_err(|cause| make_error(&truncate_text(&cause.to_string())))?;
                    name = Some(value.trim().to_owned());
                }
                key if key.starts_with("xml") || key.starts_with("xsi:") => {}
                key => {
                    return Err(make_error(&format_args!(
                        "expected settings as child elements, found the attribute {:?}",
                        truncate_text(key)
                    )));
                }
            }
        }
        match name.as_deref() {
            Some("") => Err(make_error(&"expected a name, or no name attribute")),
            _ => Ok(name),
        }
    }

    /// Reads the next child element. Text other than whitespace is an error.
    fn read_next_element(&mut self) -> Result<Option<BytesStart<'x>>, ConfigError> {
        loop {
            match self.read_next_node()? {
                None => return Ok(None),
                Some(Node::Element(element)) => return Ok(Some(element)),
                Some(Node::Text(text)) if text.trim().is_empty() => {}
                Some(Node::Text(text)) => {
                    self.advance_location(
                        (self.counted_offset + text.len() - text.trim_start().len()) as u64,
                    );
                    let parent = self.open_elements.last().map(|(parent, _)| parent.name().0);
                    return Err(self.make_error(
                        parent,
                        format_args!(
                            "expected an element, found the text {:?}",
                            truncate_text(text.trim())
                        ),
                    ));
                }
            }
        }
    }

    /// Reads the next node. Returns `None` at the end of the current element or the document.
    fn read_next_node(&mut self) -> Result<Option<Node<'x>>, ConfigError> {
        loop {
            self.advance_location(self.reader.buffer_position());
            let text = match self.reader.read_event() {
                Ok(Event::Start(element)) if self.open_elements.len() == MAX_DEPTH => {
                    return Err(self.make_error(
                        Some(element.name().0),
                        format_args!("expected at most {MAX_DEPTH} levels of elements"),
                    ));
                }
                Ok(Event::Start(element)) => {
                    self.open_elements.push((element.clone(), self.location.clone()));
                    return Ok(Some(Node::Element(element)));
                }
                Ok(Event::End(_)) => {
                    self.open_elements.pop();
                    return Ok(None);
                }
                Ok(Event::Eof) => {
                    return self.open_elements.last().map_or(Ok(None), |(element, location)| {
                        let problem = "expected its closing tag, found the end of the file";
                        Err(ConfigError::new(Some(element.name().0), problem)
                            .with_location(location))
                    });
                }
                Ok(Event::Text(text)) => text.into_inner().into_owned(),
                Ok(Event::CData(text)) => text.into_inner().into_owned(),
                Ok(Event::GeneralRef(name)) => {
                    let reference = format!("&{};", &*name);
                    escape::unescape(&reference).map_or_else(|_| reference.clone(), String::from)
                }
                Ok(_) => continue,
                Err(cause) => {
                    self.advance_location(self.reader.error_position());
                    let parent = self.open_elements.last().map(|(parent, _)| parent.name().0);
                    // The outer error names only a category.
                    let cause = std::error::Error::source(&cause).unwrap_or(&cause);
                    let cause: String = cause.to_string().chars().take(240).collect();
                    return Err(
                        self.make_error(parent, format_args!("expected well-formed XML: {cause}"))
                    );
                }
            };
            return Ok(Some(Node::Text(text)));
        }
    }

    fn advance_location(&mut self, offset: u64) {
        if let Some(consumed) = self.xml.as_bytes().get(self.counted_offset..offset as usize) {
            let newline_count = consumed.iter().filter(|&&byte| byte == b'\n').count();
            self.location.line = self.location.line.map(|line| line + newline_count);
            self.counted_offset = offset as usize;
        }
    }

    fn make_error(&self, key: Option<&str>, problem: impl std::fmt::Display) -> ConfigError {
        ConfigError::new(key, problem).with_location(&self.location)
    }
}
