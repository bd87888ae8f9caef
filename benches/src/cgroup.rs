//! Puts this process under a CPU quota.

use std::path::{Path, PathBuf};
use std::{fs, io, process};

const PERIOD_MICROS: u64 = 100_000;

/// The process is in a cgroup of its own until this is dropped. That needs root.
pub struct QuotaGuard {
    original_directory: PathBuf,
    directory: PathBuf,
}

impl QuotaGuard {
    pub fn apply_quota(cpu_count: f64) -> io::Result<Self> {
        let is_v1 = Path::new("/sys/fs/cgroup/cpu/cpu.cfs_quota_us").exists();
        let mount_point = Path::new(if is_v1 { "/sys/fs/cgroup/cpu" } else { "/sys/fs/cgroup" });
        let groups = fs::read_to_string("/proc/self/cgroup")?;
        let original = groups.lines().find_map(|line| {
            let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
            controllers
                .split(',')
                .any(|name| name == if is_v1 { "cpu" } else { "" })
                .then_some(path)
        });
        let original_directory =
            mount_point.join(original.ok_or_else(|| io::Error::other("no cpu controller"))?);
        // In v2, a cgroup that contains processes cannot have children with controllers.
        let parent = if is_v1 { &original_directory } else { mount_point };
        let directory = parent.join(format!("tickpool-benches-{}", process::id()));
        fs::create_dir(&directory)?;
        let guard = Self { original_directory, directory };
        let runtime_micros = (cpu_count * PERIOD_MICROS as f64) as u64;
        if is_v1 {
            fs::write(guard.directory.join("cpu.cfs_period_us"), PERIOD_MICROS.to_string())?;
            fs::write(guard.directory.join("cpu.cfs_quota_us"), runtime_micros.to_string())?;
        } else {
            fs::write(
                guard.directory.join("cpu.max"),
                format!("{runtime_micros} {PERIOD_MICROS}"),
            )?;
        }
        join_cgroup(&guard.directory)?;
        Ok(guard)
    }
}

fn join_cgroup(directory: &Path) -> io::Result<()> {
    fs::write(directory.join("cgroup.procs"), process::id().to_string())
}

impl Drop for QuotaGuard {
    fn drop(&mut self) {
        if let Err(error) =
            join_cgroup(&self.original_directory).and(fs::remove_dir(&self.directory))
        {
            eprintln!("failed to remove the cgroup {}: {error}", self.directory.display());
        }
    }
}
