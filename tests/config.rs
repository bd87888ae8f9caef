//! Reading and validating settings.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use tempfile::TempDir;
use tickpool::{CheckQueue, CheckQueueConfig, Config, ConfigError, XmlConfig};

fn make_section(keys: &str) -> String {
    format!("<thread_pool>{keys}</thread_pool>")
}

fn save_file(directory: &TempDir, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
    let path = directory.path().join(name);
    fs::write(&path, bytes).unwrap();
    path
}

fn read_config(bytes: impl AsRef<[u8]>) -> Result<Config, ConfigError> {
    Config::from_xml_file(save_file(&TempDir::new().unwrap(), "server.xml", bytes))
}

#[test]
fn the_example_file_matches_the_defaults() {
    let file = XmlConfig::from_xml_file("config/thread_pool.xml").unwrap();
    assert_eq!(file.pool().unwrap(), Config::default());
    assert!(file.pool_names().eq(["db"]));
    let Config { timeout, init_create, pre_create, max_create, max_pending, .. } =
        Config::default();
    assert_eq!(
        (timeout.as_secs(), init_create, pre_create, max_create, max_pending),
        (300, 1, 2, 8, 1_048_576)
    );
}

#[test]
fn every_key_is_read() {
    let xml = make_section(
        "<timeout>0.25</timeout><init_create>0</init_create><pre_create>3</pre_create>\
         <max_create>4096</max_create><max_pending>9</max_pending><protect_tick>False</protect_tick>\
         <stack_size>65536</stack_size><thread_name>a &amp; b&#33;</thread_name><slow_task>1e300</slow_task>",
    );
    let expected = Config::default()
        .timeout(Duration::from_millis(250))
        .init_create(0)
        .pre_create(3)
        .max_create(4096);
    let expected = expected
        .max_pending(9)
        .protect_tick(false)
        .stack_size(65536)
        .thread_name("a & b!")
        .slow_task(Duration::MAX);
    assert_eq!(Config::from_xml_str(&xml).unwrap(), expected);
    assert_eq!(
        serde_json::from_value::<Config>(serde_json::to_value(&expected).unwrap()).unwrap(),
        expected
    );
    assert!(read_config(make_section("<protect_tick>1</protect_tick>")).unwrap().protect_tick);
}

#[test]
fn serde_applies_defaults_and_rejects_invalid_values() {
    assert_eq!(
        serde_json::from_str::<Config>(r#"{"max_create": 3}"#).unwrap(),
        Config::default().max_create(3)
    );
    for json in [r#"{"max_creat": 3}"#, r#"{"timeout": -1}"#] {
        assert!(serde_json::from_str::<Config>(json).is_err());
    }
}

#[test]
fn encodings_and_line_endings_do_not_change_the_settings() {
    let server = "<?xml version=\"1.0\"?>\n<!DOCTYPE root>\n<!-- a -- b -->\n<root>\n\
        <channel><timeout>60</timeout><url>a?b=1&c=2&nbsp;</url>\
        <thread_pool><max_create>1</max_create></thread_pool></channel>\n<timeout>5</timeout> stray\n\
        <thread_pool xmlns=\"urn:a\">\n\t<!-- COMMENT -->\n\t<timeout>\n 7.0\u{a0}</timeout>\n\
        <max_create> 1<!-- x --><![CDATA[2]]> </max_create><pre_create/><init_create> </init_create>\n\
        </thread_pool >\n</root>\n<!-- end -->\n";
    let encode_as_utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{server}").encode_utf16().flat_map(unit).collect()
    };
    let (before, after) = server.split_once("COMMENT").unwrap();
    let encodings: [Vec<u8>; 6] = [
        server.into(),
        server.replace('\n', "\r\n").into(),
        format!("\u{feff}{server}").into(),
        encode_as_utf16(u16::to_le_bytes),
        encode_as_utf16(u16::to_be_bytes),
        [before.as_bytes(), &encoding_rs::GBK.encode("线程池的设置").0, after.as_bytes()].concat(),
    ];
    let expected = Config::default().timeout(Duration::from_secs(7)).max_create(12);
    for bytes in encodings {
        assert_eq!(read_config(bytes).unwrap(), expected);
    }
    assert_eq!(Config::from_xml_str(&format!("\u{feff}{server}")).unwrap(), expected);
}

#[test]
fn an_empty_root_or_section_means_the_defaults() {
    for xml in [
        "<root/>",
        "<root>\n</root>",
        "<thread_pool/>",
        "<thread_pools><thread_pool/></thread_pools>",
    ] {
        assert_eq!(read_config(xml).unwrap(), Config::default());
    }
}

#[test]
fn later_files_override_key_by_key_and_only_the_result_is_validated() {
    let directory = TempDir::new().unwrap();
    let files = [
        save_file(
            &directory,
            "defaults.xml",
            make_section("<timeout>1</timeout>\n<init_create>12</init_create>"),
        ),
        save_file(&directory, "empty.xml", "<root><other/></root>"),
        save_file(&directory, "project.xml", make_section("<timeout/><max_create>16</max_create>")),
        save_file(
            &directory,
            "small.xml",
            make_section("\n\n<max_create>4</max_create>\n<pre_create>1</pre_create>"),
        ),
    ];
    let expected = Config::default().timeout(Duration::from_secs(1)).init_create(12).max_create(16);
    assert_eq!(Config::from_xml_files(&files[..3]).unwrap(), expected);

    let defaults_error = Config::from_xml_file(&files[0]).unwrap_err();
    let override_error = Config::from_xml_files(&files).unwrap_err();
    assert_eq!((defaults_error.file(), defaults_error.line()), (Some(&*files[0]), Some(2)));
    let message = "line 3: <init_create>: expected at most <max_create>, which is 4, found 12";
    assert_eq!(override_error.to_string(), format!("{}, {message}", files[3].display()));
    assert_eq!(format!("{override_error:?}"), override_error.to_string());
}

#[test]
fn named_pools_inherit_from_the_unnamed_one_across_files() {
    let directory = TempDir::new().unwrap();
    let first = r#"<root><thread_pool name=" db "><max_create>2</max_create></thread_pool><thread_pool name="io"/></root>"#;
    let second = make_section("<max_create>5</max_create><pre_create>1</pre_create>");
    let file = XmlConfig::from_xml_files([
        save_file(&directory, "1.xml", first),
        save_file(&directory, "2.xml", second),
    ])
    .unwrap();
    let unnamed = Config::default().max_create(5).pre_create(1);
    assert_eq!(file.named_pool("db").unwrap(), unnamed.clone().max_create(2).thread_name("db"));
    assert_eq!(file.named_pool("io").unwrap(), unnamed.clone().thread_name("io"));
    assert_eq!(file.pool().unwrap(), unnamed);
    let error = file.named_pool("DB").unwrap_err().to_string();
    assert!(error.ends_with(
        r#"2.xml: <thread_pool>: expected one named "DB", found the names ["db", "io"]"#
    ));
}

#[test]
fn a_check_queue_comes_from_the_same_reader() {
    let queue = |keys| {
        XmlConfig::from_xml_str(&format!("<check_queue>\n{keys}</check_queue>"))?.check_queue()
    };
    let cores = std::thread::available_parallelism().unwrap().get();
    assert_eq!(queue("").unwrap(), CheckQueueConfig { threads: cores - 1, batch_size: 128 });
    let config = queue("<threads>0</threads><batch_size>4</batch_size>").unwrap();
    assert_eq!(
        format!("{:?}", CheckQueue::from_config(config).unwrap()),
        "CheckQueue { workers: 0, batch_size: 4 }"
    );

    assert_eq!(
        queue("<batch_size>0</batch_size>").unwrap_err().to_string(),
        "line 2: <batch_size>: expected at least 1, found 0"
    );
    assert_eq!(queue("<max_create>1</max_create>").unwrap_err().key(), Some("max_create"));
    assert!(queue("<threads>4097</threads>").is_err() && CheckQueue::new(1, 0).is_err());
}

#[test]
fn each_error_reports_its_file_line_key_and_expected_value() {
    let in_section = [
        ("<max_create>eight</max_create>", "max_create", "a whole number"),
        ("<max_create>-1</max_create>", "max_create", "a whole number"),
        ("<max_create>1 6</max_create>", "max_create", "\"1 6\""),
        ("<max_create>99999999999999999999999</max_create>", "max_create", "a whole number"),
        ("<max_create>0</max_create>", "max_create", "1 to 4096"),
        ("<max_create>4097</max_create>", "max_create", "1 to 4096"),
        ("<pre_create>0</pre_create>", "pre_create", "at least 1"),
        ("<max_pending>0</max_pending>", "max_pending", "at least 1"),
        ("<init_create>9</init_create>", "init_create", "at most <max_create>"),
        ("<timeout>1,5</timeout>", "timeout", "seconds"),
        ("<timeout>NaN</timeout>", "timeout", "seconds"),
        ("<timeout>inf</timeout>", "timeout", "seconds"),
        ("<slow_task>-0.5</slow_task>", "slow_task", "seconds"),
        ("<protect_tick>maybe</protect_tick>", "protect_tick", "true or false"),
        ("<stack_size>65535</stack_size>", "stack_size", "at least 65536 bytes"),
        ("<thread_name>a\nb</thread_name>", "thread_name", r#""a\nb""#),
        ("<thread_name>\u{fffd}</thread_name>", "thread_name", "UTF-8"),
        ("<max_threads/>", "max_threads", "one of timeout, init_create"),
        ("<timeout/><timeout>1</timeout>", "timeout", "on line 3 too"),
        ("<timeout><seconds/></timeout>", "timeout", "found <seconds>"),
        ("<timeout value=\"5\"/>", "timeout", "\"value\""),
        ("<timeout name=\"5\"/>", "timeout", "\"name\""),
        ("max_create = 4", "thread_pool", "the text \"max_create = 4\""),
        ("<timeout>1</time>", "timeout", "well-formed"),
    ];
    let in_root = [
        ("<ThreadPool/>", "ThreadPool", "<thread_pool>"),
        ("<thread-pol/>", "thread-pol", "<thread_pool>"),
        ("<CHECK_QUEUE/>", "CHECK_QUEUE", "<check_queue>"),
        ("<thread_pool max_create=\"4\"/>", "thread_pool", "\"max_create\""),
        ("<thread_pool name=\"\"/>", "thread_pool", "a name"),
        ("<thread_pool name=\"a\" name=\"b\"/>", "thread_pool", "\"name\""),
        ("<check_queue name=\"a\"/>", "check_queue", "\"name\""),
        ("<thread_pool/><thread_pool/>", "thread_pool", "once"),
        ("<max_create>4</max_create>", "max_create", "inside a <thread_pool>"),
        ("</root><root>", "root", "one root"),
    ];
    let cases = [("thread_pool", &in_section[..]), ("root", &in_root[..])];
    for (root, (invalid_xml, key, expected_text)) in
        cases.iter().flat_map(|(root, root_cases)| root_cases.iter().map(move |case| (root, case)))
    {
        let error =
            read_config(format!("<!-- settings -->\r\n<{root}>\r\n  {invalid_xml}\r\n</{root}>"))
                .unwrap_err();
        assert_eq!((error.line(), error.key()), (Some(3), Some(*key)), "{error}");
        assert!(
            error.to_string().contains("server.xml, line 3: ")
                && error.to_string().contains(expected_text),
            "{error}"
        );
    }
}

#[test]
fn a_file_that_is_not_a_whole_document_is_an_error() {
    for (xml, expected) in [
        ("", "found no element"),
        ("<!-- nothing -->", "found no element"),
        ("max_create: 4", "found the text"),
        ("<ThreadPool><timeout>1</timeout></ThreadPool>", "the spelling <thread_pool>"),
        ("<root>\n<other>\n", "line 2: <other>: expected its closing tag"),
        ("<root>\n\n<!-- unclosed", "line 3: <root>: expected well-formed XML"),
    ] {
        let error = read_config(xml).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
    let missing = Config::from_xml_file("no/such.xml").unwrap_err();
    assert!(missing.to_string().starts_with("no/such.xml: cannot read the file: "));
}

#[test]
fn settings_made_in_code_get_the_same_validation() {
    assert_eq!(
        Config::default().max_create(0).validate().unwrap_err().to_string(),
        "<max_create>: expected 1 to 4096, found 0"
    );
    assert!(Config::default().thread_name("").validate().is_err());
    assert!(Config::default().thread_name("a\0b").validate().is_err());
    assert!(Config::default().init_create(8).validate().is_ok());
}

#[test]
fn the_limits_on_size_and_depth_are_exact() {
    let nested = |depth| "<a>".repeat(depth) + &"</a>".repeat(depth);
    assert!(read_config(nested(256)).is_ok());
    assert!(read_config(nested(257)).unwrap_err().to_string().contains("at most 256 levels"));

    let make_padded_xml = |length: usize| "<root/>".to_owned() + &" ".repeat(length - 7);
    assert!(read_config(make_padded_xml(4 << 20)).is_ok());
    assert!(
        read_config(make_padded_xml((4 << 20) + 1))
            .unwrap_err()
            .to_string()
            .contains("at most 4 MiB")
    );
    assert!(Config::from_xml_str(&make_padded_xml((4 << 20) + 1)).is_err());
    #[cfg(unix)]
    assert!(Config::from_xml_file("/dev/zero").unwrap_err().to_string().contains("at most 4 MiB"));
}

/// `TICKPOOL_FUZZ_CASES` sets a longer run.
#[test]
fn corrupted_files_give_valid_settings_or_a_one_line_error() {
    let cases = std::env::var("TICKPOOL_FUZZ_CASES").map_or(20_000, |cases| cases.parse().unwrap());
    let original = r#"<?xml version="1.0"?><r a="b"><!-- c --><thread_pool><timeout>1.5</timeout><thread_name>x</thread_name>
        </thread_pool><thread_pool name="db"><max_create>2</max_create></thread_pool><check_queue><threads>1</threads></check_queue></r>"#;
    let long = "é".repeat(600);
    let fragments = [
        "<",
        ">",
        "</",
        "/>",
        "&",
        "&#0;",
        "&#x;",
        "&lt;",
        "<!--",
        "-->",
        "<![CDATA[",
        "]]>",
        "<?",
        "<!DOCTYPE a [",
        "\"",
        "=",
        "\0",
        "\n",
        "\u{1b}",
        "\u{feff}",
        "9",
        "-",
        &long,
    ];
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..cases {
        let mut bytes = original.as_bytes().to_vec();
        for _ in 0..random.usize(1..4) {
            let start = random.usize(..=bytes.len());
            let end = bytes.len().min(start + random.usize(..3) * random.usize(..12));
            let from = random.usize(..original.len() - 40);
            let replacement = if random.bool() {
                random.choice(fragments).unwrap()
            } else {
                &original[from..from + random.usize(..40)]
            };
            bytes.splice(start..end, replacement.bytes());
        }
        let xml = String::from_utf8_lossy(&bytes);
        match XmlConfig::from_xml_str(&xml)
            .and_then(|file| file.check_queue().and(file.pool()).and(file.named_pool("db")))
        {
            Ok(config) => {
                if let Err(error) = config.validate() {
                    panic!("{error}: {xml}");
                }
                accepted += 1;
            }
            Err(error) => {
                let message = error.to_string();
                assert!(
                    message.chars().count() < 1000 && !message.contains(char::is_control),
                    "{message}"
                );
            }
        }
    }
    assert!(accepted > cases / 100);
}

#[test]
fn a_section_that_is_only_one_level_too_deep_is_an_error() {
    let nested = "<server>\n<thread_pool><max_create>2</max_create></thread_pool></server>";
    let error = Config::from_xml_str(&format!("<root>{nested}</root>")).unwrap_err();
    assert_eq!(
        error.to_string(),
        "line 2: <thread_pool>: expected it directly inside the root, found it inside <server>"
    );
    assert_eq!(
        Config::from_xml_str(&format!("<root>{nested}<thread_pool/></root>")),
        Ok(Config::default())
    );
}

#[test]
fn a_named_pool_does_not_inherit_the_thread_name() {
    let xml = r#"<r><thread_pool><thread_name>game</thread_name></thread_pool><thread_pool name="db"/></r>"#;
    let file = XmlConfig::from_xml_str(xml).unwrap();
    assert_eq!(
        [file.pool().unwrap().thread_name, file.named_pool("db").unwrap().thread_name],
        ["game", "db"]
    );
}

#[test]
fn an_error_names_its_cause_once_and_exposes_an_io_error() {
    let malformed = Config::from_xml_str("<root></toor>").unwrap_err();
    let expected =
        "line 1: <root>: expected well-formed XML: expected `</root>`, but `</toor>` was found";
    assert_eq!(format!("{:#}", anyhow::Error::from(malformed)), expected);
    let missing = Config::from_xml_file("no/such.xml").unwrap_err();
    let source = std::error::Error::source(&missing).unwrap().downcast_ref::<std::io::Error>();
    assert_eq!(source.unwrap().kind(), std::io::ErrorKind::NotFound);
}
