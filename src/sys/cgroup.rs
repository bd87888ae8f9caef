//! Reads the CPU quota from cgroup v1 or v2.

use std::fs;
use std::path::Path;
use std::time::Duration;

use super::quota::CpuQuota;

/// The strictest quota of the process's cgroup and its visible ancestors. `root` is the directory
/// that contains `proc`.
pub(super) fn read_quota(root: &Path) -> Option<CpuQuota> {
    let read_text = |path| Some(String::from_utf8_lossy_owned(fs::read(root.join(path)).ok()?));
    let (groups, mounts) = (read_text("proc/self/cgroup")?, read_text("proc/self/mountinfo")?);
    let has_cpu = |list: &str| list.split(',').any(|name| name == "cpu");
    let mut quotas = Vec::new();
    for line in mounts.lines() {
        // ID, parent, device, root, mount point, options ... - type, source, superblock options
        let Some((mount, filesystem)) = line.split_once(" - ") else { continue };
        let is_v2 = match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => true,
            ["cgroup", _, options] if has_cpu(options) => false,
            _ => continue,
        };
        // ID:controllers:path, where v2 has no controllers.
        let group = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            if is_v2 { controllers.is_empty() } else { has_cpu(controllers) }.then_some(path)
        });
        let fields: Vec<_> = mount.split(' ').skip(3).take(2).map(unescape_path).collect();
        if let (Some(group), [mount_root, mount_point]) = (group, &fields[..])
            && let Ok(relative) = Path::new(group).strip_prefix(mount_root)
        {
            let mount_point = root.join(mount_point.trim_start_matches('/'));
            let directories = relative.ancestors().map(|ancestor| mount_point.join(ancestor));
            quotas.extend(directories.filter_map(|directory| read_directory(&directory, is_v2)));
        }
    }
    quotas.into_iter().min_by(|a, b| a.cpu_count().total_cmp(&b.cpu_count()))
}

/// `mountinfo` writes a space and a backslash as octal escapes. systemd's unit names contain both.
fn unescape_path(path: &str) -> String {
    path.replace("\\040", " ").replace("\\134", "\\")
}

/// No quota is written as `max` in v2 and as `-1` in v1, and neither parses.
fn read_directory(directory: &Path, is_v2: bool) -> Option<CpuQuota> {
    let read_text = |name| fs::read_to_string(directory.join(name)).ok();
    let text = match is_v2 {
        true => read_text("cpu.max")?,
        false => format!("{} {}", read_text("cpu.cfs_quota_us")?, read_text("cpu.cfs_period_us")?),
    };
    let mut times = text
        .split_whitespace()
        .map(|micros| micros.parse().ok().filter(|&micros| micros > 0).map(Duration::from_micros));
    Some(CpuQuota { runtime: times.next()??, period: times.next()?? })
}

#[cfg(all(test, not(tickpool_loom)))]
mod tests {
    use super::*;

    const V2_MOUNT: &str = "30 23 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw\n";

    fn write_files(root: &Path, files: &[(&str, &str)]) -> Option<f64> {
        for (path, text) in files {
            fs::create_dir_all(root.join(path).parent().unwrap()).unwrap();
            fs::write(root.join(path), text).unwrap();
        }
        read_quota(root).map(CpuQuota::cpu_count)
    }

    #[test]
    fn v2_gives_the_strictest_ancestor_and_follows_changes() {
        let root = tempfile::tempdir().unwrap();
        let write = |files: &[_]| write_files(root.path(), files);
        assert_eq!(write(&[]), None);
        let files = [
            ("proc/self/cgroup", "0::/pods/game\n"),
            ("proc/self/mountinfo", V2_MOUNT),
            ("sys/fs/cgroup/pods/game/cpu.max", "max 100000\n"),
        ];
        assert_eq!(write(&files), None);
        assert_eq!(write(&[("sys/fs/cgroup/pods/game/cpu.max", "150000 100000\n")]), Some(1.5));
        assert_eq!(write(&[("sys/fs/cgroup/pods/cpu.max", "25000 50000\n")]), Some(0.5));
        assert_eq!(write(&[("sys/fs/cgroup/pods/cpu.max", "garbage")]), Some(1.5));
    }

    #[test]
    fn v2_in_a_cgroup_namespace_reads_the_mount_point() {
        let files = [
            ("proc/self/cgroup", "0::/\n"),
            ("proc/self/mountinfo", V2_MOUNT),
            ("sys/fs/cgroup/cpu.max", "75000 100000\n"),
        ];
        assert_eq!(write_files(tempfile::tempdir().unwrap().path(), &files), Some(0.75));
    }

    #[test]
    fn v1_in_a_container_strips_the_mounts_root_and_ignores_other_controllers() {
        let root = tempfile::tempdir().unwrap();
        let mounts = "1 0 0:1 /a\\134x2db /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n\
                      2 0 0:2 /a\\134x2db /sys/fs/cgroup/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n\
                      3 0 0:3 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n";
        let files = [
            ("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/a\\x2db/game\n0::/\n"),
            ("proc/self/mountinfo", mounts),
            ("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n"),
            ("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n"),
            ("sys/fs/cgroup/cpu,cpuacct/game/cpu.cfs_quota_us", "250000\n"),
            ("sys/fs/cgroup/cpu,cpuacct/game/cpu.cfs_period_us", "100000\n"),
        ];
        assert_eq!(write_files(root.path(), &files), Some(2.5));
        let stricter = [("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "50000\n")];
        assert_eq!(write_files(root.path(), &stricter), Some(0.5));
    }
}
