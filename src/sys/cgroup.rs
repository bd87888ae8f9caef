//! Finds the cgroup, v1 or v2, whose CPU quota limits the process.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::quota::CpuQuota;
use super::usage::UsageFormat;

/// A cgroup that contains the process and has a quota.
pub(super) struct LimitedCgroup {
    pub(super) quota: CpuQuota,
    /// The file that counts the CPU time of the same processes, if there is one.
    pub(super) usage_file: Option<(PathBuf, UsageFormat)>,
}

/// Of the process's cgroup and its visible ancestors, the one with the strictest quota. `root` is
/// the directory that contains `proc`.
pub(super) fn find_strictest_cgroup(root: &Path) -> io::Result<Option<LimitedCgroup>> {
    let read_text = |path| fs::read(root.join(path)).map(String::from_utf8_lossy_owned);
    let memberships = read_text("proc/self/cgroup")?;
    let mount_info = read_text("proc/self/mountinfo")?;
    let mounts: Vec<_> =
        mount_info.lines().filter_map(|line| Mount::parse_line(line, &memberships, root)).collect();

    let mut strictest: Option<LimitedCgroup> = None;
    for mount in &mounts {
        for cgroup in mount.process_cgroup.ancestors() {
            // Of equal quotas, the ancestor's is exhausted first, as it also covers siblings.
            if let Some(quota) = mount.read_quota(cgroup)?
                && strictest.as_ref().is_none_or(|it| quota.cpu_count() <= it.quota.cpu_count())
            {
                let usage_file = match mount.hierarchy {
                    Hierarchy::V2 => mount.find_usage_file(cgroup),
                    Hierarchy::V1 { .. } => mounts
                        .iter()
                        .filter(|other| other.hierarchy != Hierarchy::V2)
                        .find_map(|other| other.find_usage_file(cgroup)),
                };
                strictest = Some(LimitedCgroup { quota, usage_file });
            }
        }
    }
    Ok(strictest)
}

/// Whether `error` is a property of the system's setup, as opposed to a failed reading.
pub(super) fn is_file_unavailable(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied)
}

#[derive(Clone, Copy, PartialEq)]
enum Hierarchy {
    /// The `cpu` and `cpuacct` controllers may be in one hierarchy or in two.
    V1 {
        has_cpu: bool,
        has_cpuacct: bool,
    },
    V2,
}

/// A mounted subtree of a hierarchy. Cgroups are named by their paths within the hierarchy.
struct Mount {
    hierarchy: Hierarchy,
    mount_point: PathBuf,
    /// The cgroup that appears at `mount_point`.
    root_cgroup: PathBuf,
    process_cgroup: PathBuf,
}

impl Mount {
    /// Parses a `line` of `/proc/self/mountinfo`. `memberships` is all of `/proc/self/cgroup`.
    fn parse_line(line: &str, memberships: &str, root: &Path) -> Option<Self> {
        let contains = |list: &str, name: &str| list.split(',').any(|item| item == name);
        // ID, parent, device, root, mount point, options ... - type, source, superblock options
        let (mount, filesystem) = line.split_once(" - ")?;
        let (hierarchy, controller) = match filesystem.split(' ').collect::<Vec<_>>()[..] {
            ["cgroup2", ..] => (Hierarchy::V2, ""),
            ["cgroup", _, options] => {
                let controller = options.split(',').find(|it| matches!(*it, "cpu" | "cpuacct"))?;
                let has_cpu = contains(options, "cpu");
                (Hierarchy::V1 { has_cpu, has_cpuacct: contains(options, "cpuacct") }, controller)
            }
            _ => return None,
        };
        // ID:controllers:path, where v2's list of controllers is empty.
        let process_cgroup = memberships.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            contains(controllers, controller).then(|| path.into())
        })?;
        let mut paths = mount.split(' ').skip(3).map(unescape_path);
        let root_cgroup = paths.next()?.into();
        let mount_point = root.join(paths.next()?.trim_start_matches('/'));
        Some(Self { hierarchy, mount_point, root_cgroup, process_cgroup })
    }

    /// `None` if `cgroup` is outside the mounted subtree.
    fn find_directory(&self, cgroup: &Path) -> Option<PathBuf> {
        Some(self.mount_point.join(cgroup.strip_prefix(&self.root_cgroup).ok()?))
    }

    fn read_quota(&self, cgroup: &Path) -> io::Result<Option<CpuQuota>> {
        let Some(directory) = self.find_directory(cgroup) else { return Ok(None) };
        let read_text = |name| fs::read_to_string(directory.join(name));
        let text = match self.hierarchy {
            Hierarchy::V1 { has_cpu: false, .. } => return Ok(None),
            Hierarchy::V1 { .. } => read_text("cpu.cfs_quota_us")
                .and_then(|runtime| Ok(runtime + " " + &read_text("cpu.cfs_period_us")?)),
            Hierarchy::V2 => read_text("cpu.max"),
        };
        match text {
            Ok(text) => parse_quota(&text),
            // v2 has no `cpu.max` in the root, nor where the controller is disabled.
            Err(error) if is_file_unavailable(&error) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// A separate `cpuacct` hierarchy is assumed to group the same processes under the same path,
    /// as container runtimes arrange, provided that this process is among them.
    fn find_usage_file(&self, cgroup: &Path) -> Option<(PathBuf, UsageFormat)> {
        let directory = self.find_directory(cgroup)?;
        match self.hierarchy {
            Hierarchy::V2 => Some((directory.join("cpu.stat"), UsageFormat::CpuStat)),
            Hierarchy::V1 { has_cpuacct: true, .. } if self.process_cgroup.starts_with(cgroup) => {
                Some((directory.join("cpuacct.usage"), UsageFormat::CpuacctUsage))
            }
            Hierarchy::V1 { .. } => None,
        }
    }
}

/// `mountinfo` writes a space and a backslash as octal escapes. systemd's unit names contain both.
fn unescape_path(path: &str) -> String {
    path.replace("\\040", " ").replace("\\134", "\\")
}

/// Parses a runtime and a period in microseconds. No limit is `max` in v2 and `-1` in v1.
fn parse_quota(text: &str) -> io::Result<Option<CpuQuota>> {
    let parse_micros = |field: &str| match field.parse() {
        Ok(micros @ 1..) => Ok(Duration::from_micros(micros)),
        _ => Err(ErrorKind::InvalidData),
    };
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        ["max" | "-1", _] => Ok(None),
        [runtime, period] => {
            Ok(Some(CpuQuota { runtime: parse_micros(runtime)?, period: parse_micros(period)? }))
        }
        _ => Err(ErrorKind::InvalidData.into()),
    }
}
