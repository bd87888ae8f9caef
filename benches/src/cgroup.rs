//! Puts this process, and the child processes that it starts, under a CPU quota.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, process};

const MOUNT_POINT: &str = "/sys/fs/cgroup";

#[derive(Clone, Copy)]
pub struct Quota {
    runtime: Duration,
    period: Duration,
}

impl Quota {
    pub fn new(runtime: Duration, period: Duration) -> Self {
        Self { runtime, period }
    }

    /// With the kernel's default period.
    pub fn from_cpu_count(cpu_count: f64) -> Self {
        let period = Duration::from_millis(100);
        Self::new(period.mul_f64(cpu_count), period)
    }
}

/// The process is in new cgroups until this is dropped. That needs root.
pub struct QuotaGuard {
    _cpu: TemporaryCgroup,
    _cpuacct: Option<TemporaryCgroup>,
}

impl QuotaGuard {
    pub fn apply_quota(quota: Quota) -> io::Result<Self> {
        if Path::new("/sys/fs/cgroup/cpu/cpu.cfs_quota_us").exists() {
            Self::apply_v1_quota(quota)
        } else {
            Self::apply_v2_quota(quota)
        }
    }

    fn apply_v1_quota(quota: Quota) -> io::Result<Self> {
        let join_child = |controller| {
            let current = find_current_cgroup(controller)?;
            TemporaryCgroup::create_and_join(&current, &current)
        };
        let cpu = join_child("cpu")?;
        cpu.write_file("cpu.cfs_period_us", quota.period.as_micros().to_string())?;
        cpu.write_file("cpu.cfs_quota_us", quota.runtime.as_micros().to_string())?;
        // In a separate hierarchy, tickpool reads the usage of the group with the same path.
        let is_separate = !cpu.directory.join("cpuacct.usage").exists();
        let cpuacct = is_separate.then(|| join_child("cpuacct")).transpose()?;
        Ok(Self { _cpu: cpu, _cpuacct: cpuacct })
    }

    fn apply_v2_quota(quota: Quota) -> io::Result<Self> {
        // A cgroup that contains processes cannot have children with controllers.
        let cpu =
            TemporaryCgroup::create_and_join(MOUNT_POINT.as_ref(), &find_current_cgroup("")?)?;
        let limit = format!("{} {}", quota.runtime.as_micros(), quota.period.as_micros());
        cpu.write_file("cpu.max", limit)?;
        Ok(Self { _cpu: cpu, _cpuacct: None })
    }
}

/// The directory of this process's cgroup. `controller` is empty for v2.
fn find_current_cgroup(controller: &str) -> io::Result<PathBuf> {
    let memberships = fs::read_to_string("/proc/self/cgroup")?;
    let path = memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        controllers.split(',').any(|name| name == controller).then_some(path)
    });
    let path = path.ok_or_else(|| io::Error::other(format!("no {controller:?} hierarchy")))?;
    Ok(Path::new(MOUNT_POINT).join(controller).join(path))
}

/// When dropped, it moves the process back to `original_directory` and removes `directory`.
struct TemporaryCgroup {
    directory: PathBuf,
    original_directory: PathBuf,
}

impl TemporaryCgroup {
    fn create_and_join(parent_directory: &Path, original_directory: &Path) -> io::Result<Self> {
        let directory = parent_directory.join(format!("tickpool-benches-{}", process::id()));
        fs::create_dir(&directory)?;
        let cgroup = Self { directory, original_directory: original_directory.into() };
        join_cgroup(&cgroup.directory)?;
        Ok(cgroup)
    }

    fn write_file(&self, name: &str, text: String) -> io::Result<()> {
        fs::write(self.directory.join(name), text)
    }
}

impl Drop for TemporaryCgroup {
    fn drop(&mut self) {
        if let Err(error) =
            join_cgroup(&self.original_directory).and(fs::remove_dir(&self.directory))
        {
            eprintln!("failed to remove the cgroup {}: {error}", self.directory.display());
        }
    }
}

fn join_cgroup(directory: &Path) -> io::Result<()> {
    fs::write(directory.join("cgroup.procs"), process::id().to_string())
}
