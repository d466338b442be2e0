//! Memory and processor time, as the kernel counts them.

use std::time::{Duration, Instant};
use std::{fs, thread};

use nix::{time::ClockId, unistd::Pid};

use crate::{Result, peer::PATIENCE};

/// Some processes, by their IDs.
pub(crate) struct Usage(Vec<i32>);

impl Usage {
    /// The processes that are now on the same host as `process`, apart from the host's process 1.
    pub(crate) fn beside(process: &lab::Process) -> Result<Self> {
        let namespace = |pid| fs::read_link(format!("/proc/{pid}/ns/pid")).ok();
        let host = namespace(process.id().cast_signed()).ok_or("the process has ended")?;
        let is_init = |pid| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            status
                .lines()
                .any(|line| line.starts_with("NSpid:") && line.ends_with("\t1"))
        };
        let pids = fs::read_dir("/proc")?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        Ok(Self(
            pids.filter(|&pid| namespace(pid).as_ref() == Some(&host) && !is_init(pid))
                .collect(),
        ))
    }

    pub(crate) fn of(processes: &[&lab::Process]) -> Self {
        Self(Vec::from_iter(
            processes.iter().map(|it| it.id().cast_signed()),
        ))
    }

    /// The proportional set size, in MiB.
    pub(crate) fn memory(&self) -> Result<f64> {
        let sizes = self
            .0
            .iter()
            .map(|pid| bytes_in(&format!("/proc/{pid}/smaps_rollup"), "Pss:"));
        Ok(sizes.sum::<Result<f64>>()? / f64::from(1 << 20))
    }

    /// The most that the resident sets have been, in MiB.
    pub(crate) fn peak_memory(&self) -> Result<f64> {
        let sizes = (self.0.iter()).map(|pid| bytes_in(&format!("/proc/{pid}/status"), "VmHWM:"));
        Ok(sizes.sum::<Result<f64>>()? / f64::from(1 << 20))
    }

    /// The percentage of one core that is used during `period`.
    pub(crate) fn load(&self, period: Duration) -> Result<f64> {
        let (start, before) = (Instant::now(), self.processor_time()?);
        thread::sleep(period);
        Ok(100.0 * (self.processor_time()? - before).div_duration_f64(start.elapsed()))
    }

    /// Waits until the processes have finished what they were doing.
    pub(crate) fn await_rest(&self) -> Result<()> {
        let start = Instant::now();
        while self.load(Duration::from_millis(250))? > 10.0 {
            if start.elapsed() > PATIENCE {
                return Err("the speaker never comes to rest".into());
            }
        }
        Ok(())
    }

    pub(crate) fn processor_time(&self) -> Result<Duration> {
        let time = |&pid| {
            Ok(Duration::from(
                ClockId::pid_cpu_clock_id(Pid::from_raw(pid))?.now()?,
            ))
        };
        self.0.iter().map(time).sum()
    }
}

/// This process's heap and stacks, the allocator's overhead included.
pub(crate) fn own_heap_bytes() -> Result<f64> {
    bytes_in("/proc/self/status", "RssAnon:")
}

/// How long the machine's cores have been busy, in the kernel too.
pub(crate) fn machine_busy_time() -> Result<Duration> {
    /// User, nice, system, irq and softirq.
    const BUSY_COLUMNS: [usize; 5] = [1, 2, 3, 6, 7];
    const TICK: Duration = Duration::from_millis(10);
    let totals = fs::read_to_string("/proc/stat")?;
    let ticks = |column| {
        Ok(totals
            .split_whitespace()
            .nth(column)
            .unwrap_or_default()
            .parse::<f64>()?)
    };
    Ok(TICK.mul_f64(BUSY_COLUMNS.into_iter().map(ticks).sum::<Result<f64>>()?))
}

fn bytes_in(path: &str, label: &str) -> Result<f64> {
    let text = fs::read_to_string(path)?;
    let field = text
        .lines()
        .find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"));
    Ok(field
        .ok_or_else(|| format!("{path} has no {label}"))?
        .trim()
        .parse::<f64>()?
        * 1024.0)
}
