//! Runs the reader on fixtures of `/proc` and the cgroup filesystems.

use std::fs;
use std::time::Instant;

use tempfile::TempDir;

use super::*;
use crate::sys::linux::read_process_cpu_time;

const MEMBERSHIPS: &str = "proc/self/cgroup";
const MOUNT_INFO: &str = "proc/self/mountinfo";
const V2_MOUNT: &str = "30 23 0:26 / /v2 rw shared:4 - cgroup2 cgroup2 rw\n";
const SEPARATE_V1_MOUNTS: &str = "1 0 0:1 / /cpu rw - cgroup cgroup rw,cpu\n\
                                  2 0 0:2 / /cpuacct rw - cgroup cgroup rw,cpuacct\n\
                                  3 0 0:3 / /v2 rw - cgroup2 cgroup2 rw\n";

struct Fixture {
    root: TempDir,
    reader: QuotaReader,
}

impl Fixture {
    fn new(files: &[(&str, &str)]) -> Self {
        let root = tempfile::tempdir().unwrap();
        let reader = QuotaReader { root: root.path().into(), ..QuotaReader::new() };
        let fixture = Self { root, reader };
        for (path, text) in files {
            fixture.write_file(path, text);
        }
        fixture
    }

    fn with_v2_quota_of_two_cpus() -> Self {
        let mut fixture = Self::new(&[
            (MEMBERSHIPS, "0::/pods/game\n"),
            (MOUNT_INFO, V2_MOUNT),
            ("v2/pods/game/cpu.max", "200000 100000\n"),
        ]);
        fixture.write_v2_usage("pods", 900_000);
        fixture.write_v2_usage("pods/game", 5000);
        assert_eq!(fixture.refresh_cpu_count(), Some(2.0));
        fixture
    }

    fn with_separate_v1_hierarchies(memberships: &str) -> Self {
        let mut fixture = Self::new(&[
            (MEMBERSHIPS, memberships),
            (MOUNT_INFO, SEPARATE_V1_MOUNTS),
            ("cpu/game/cpu.cfs_quota_us", "50000\n"),
            ("cpu/game/cpu.cfs_period_us", "100000\n"),
            ("cpuacct/game/cpuacct.usage", "7000000\n"),
        ]);
        assert_eq!(fixture.refresh_cpu_count(), Some(0.5));
        fixture
    }

    fn write_file(&self, path: &str, text: &str) {
        let path = self.root.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn write_v2_usage(&self, cgroup: &str, millis: u64) {
        let text = format!("usage_usec {}\nuser_usec 1\nsystem_usec 2\n", millis * 1000);
        self.write_file(&format!("v2/{cgroup}/cpu.stat"), &(text + &"nr_periods 0\n".repeat(9)));
    }

    fn refresh_cpu_count(&mut self) -> Option<f64> {
        self.reader.refresh_quota().map(CpuQuota::cpu_count)
    }

    fn read_usage_millis(&mut self) -> Option<u128> {
        self.reader.read_usage().map(|usage| usage.as_millis())
    }
}

#[test]
fn a_system_without_cgroups_has_no_quota() {
    assert_eq!(Fixture::new(&[]).refresh_cpu_count(), None);
}

#[test]
fn v2_gives_the_strictest_ancestor_and_follows_changes() {
    let mut fixture = Fixture::with_v2_quota_of_two_cpus();
    fixture.write_file("v2/pods/cpu.max", "25000 50000\n");
    let expected =
        CpuQuota { runtime: Duration::from_millis(25), period: Duration::from_millis(50) };
    assert_eq!(fixture.reader.refresh_quota(), Some(expected));
    fixture.write_file("v2/pods/cpu.max", "max 50000\n");
    assert_eq!(fixture.refresh_cpu_count(), Some(2.0));
    fixture.write_file("v2/pods/game/cpu.max", "max 100000\n");
    assert_eq!(fixture.refresh_cpu_count(), None);
}

#[test]
fn v2_in_a_cgroup_namespace_reads_the_mount_point() {
    let files = [(MEMBERSHIPS, "0::/\n"), (MOUNT_INFO, V2_MOUNT), ("v2/cpu.max", "75000 100000\n")];
    assert_eq!(Fixture::new(&files).refresh_cpu_count(), Some(0.75));
}

#[test]
fn a_failed_reading_keeps_the_quota_and_its_usage_counter() {
    for path in [MEMBERSHIPS, MOUNT_INFO, "v2/pods/game/cpu.max"] {
        let mut fixture = Fixture::with_v2_quota_of_two_cpus();
        // Reading a directory fails even for root.
        let path = fixture.root.path().join(path);
        fs::remove_file(&path).unwrap();
        fs::create_dir(&path).unwrap();
        assert_eq!(fixture.refresh_cpu_count(), Some(2.0));
        fixture.write_v2_usage("pods/game", 5030);
        assert_eq!(fixture.read_usage_millis(), Some(30));
    }
}

#[test]
fn an_invalid_quota_is_a_failed_reading() {
    let mut fixture = Fixture::with_v2_quota_of_two_cpus();
    for text in ["", "50000", "50000 0", "invalid 100000"] {
        fixture.write_file("v2/pods/game/cpu.max", text);
        assert_eq!(fixture.refresh_cpu_count(), Some(2.0), "cpu.max is {text:?}");
    }
}

#[test]
fn usage_is_continuous_when_the_process_moves_to_another_cgroup() {
    let mut fixture = Fixture::with_v2_quota_of_two_cpus();
    fixture.write_v2_usage("pods/game", 5010);
    fixture.write_file("v2/lobby/cpu.max", "100000 100000\n");
    fixture.write_v2_usage("lobby", 70_000);
    fixture.write_file(MEMBERSHIPS, "0::/lobby\n");
    assert_eq!(fixture.refresh_cpu_count(), Some(1.0));
    assert_eq!(fixture.read_usage_millis(), Some(10));
    fixture.write_v2_usage("lobby", 70_005);
    assert_eq!(fixture.read_usage_millis(), Some(15));
}

#[test]
fn of_equal_quotas_the_ancestors_usage_counts() {
    let mut fixture = Fixture::with_v2_quota_of_two_cpus();
    fixture.write_file("v2/pods/cpu.max", "200000 100000\n");
    assert_eq!(fixture.refresh_cpu_count(), Some(2.0));
    fixture.write_v2_usage("pods", 900_040);
    assert_eq!(fixture.read_usage_millis(), Some(40));
}

#[test]
fn usage_after_a_failed_reading_includes_the_missed_time() {
    let mut fixture = Fixture::with_v2_quota_of_two_cpus();
    fixture.write_file("v2/pods/game/cpu.stat", "");
    assert_eq!(fixture.read_usage_millis(), None);
    fixture.write_v2_usage("pods/game", 5020);
    assert_eq!(fixture.read_usage_millis(), Some(20));
}

#[test]
fn v1_in_a_container_strips_the_mounts_root_and_ignores_other_controllers() {
    let mounts = "1 0 0:1 /a\\134x2db /cpuset rw - cgroup cgroup rw,cpuset\n\
                  2 0 0:2 /a\\134x2db /cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n";
    let mut fixture = Fixture::new(&[
        (MEMBERSHIPS, "5:cpuset:/other\n4:cpu,cpuacct:/a\\x2db/game\n0::/\n"),
        (MOUNT_INFO, mounts),
        ("cpu,cpuacct/cpu.cfs_quota_us", "-1\n"),
        ("cpu,cpuacct/cpu.cfs_period_us", "100000\n"),
        ("cpu,cpuacct/cpuacct.usage", "1000000\n"),
        ("cpu,cpuacct/game/cpu.cfs_quota_us", "250000\n"),
        ("cpu,cpuacct/game/cpu.cfs_period_us", "100000\n"),
        ("cpu,cpuacct/game/cpuacct.usage", "0\n"),
    ]);
    assert_eq!(fixture.refresh_cpu_count(), Some(2.5));
    fixture.write_file("cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
    assert_eq!(fixture.refresh_cpu_count(), Some(0.5));
    fixture.write_file("cpu,cpuacct/cpuacct.usage", "4000000\n");
    assert_eq!(fixture.read_usage_millis(), Some(3));
}

#[test]
fn v1_reads_a_separate_cpuacct_hierarchy_and_stays_monotonic_after_a_reset() {
    let mut fixture = Fixture::with_separate_v1_hierarchies("2:cpuacct:/game\n1:cpu:/game\n0::/\n");
    for (nanos, expected_millis) in [("9000000\n", 2), ("0\n", 2), ("1000000\n", 3)] {
        fixture.write_file("cpuacct/game/cpuacct.usage", nanos);
        assert_eq!(fixture.read_usage_millis(), Some(expected_millis));
    }
}

#[test]
fn v1_uses_the_process_clock_if_the_process_is_outside_the_matching_cpuacct_group() {
    let initial_cpu_time = read_process_cpu_time().unwrap();
    let mut fixture = Fixture::with_separate_v1_hierarchies("2:cpuacct:/\n1:cpu:/game\n0::/\n");
    fixture.write_file("cpuacct/game/cpuacct.usage", "9000000000000\n");
    let start = Instant::now();
    while fixture.read_usage_millis().unwrap() < 5 {
        assert!(start.elapsed() < Duration::from_secs(60), "the usage does not advance");
    }
    let usage = fixture.reader.read_usage().unwrap();
    assert!(usage <= read_process_cpu_time().unwrap() - initial_cpu_time);
}
