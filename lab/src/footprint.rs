use std::fs;

use crate::Process;

/// What a process holds at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// Its resident set in KiB, the program's own pages included.
    pub resident: usize,
    /// The part of that which is heap and stacks.
    pub heap: usize,
    /// Its open file descriptors.
    pub descriptors: usize,
    /// Its threads.
    pub threads: usize,
}

impl Process {
    /// Asks the kernel what it holds.
    pub fn footprint(&self) -> Footprint {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()));
        let status = status.expect("read a process's status");
        let field = |label| {
            let value = status.lines().find_map(|line| line.strip_prefix(label));
            let number = value.and_then(|value| value.split_whitespace().next()?.parse().ok());
            number.unwrap_or_else(|| panic!("no {label} in {status}"))
        };
        Footprint {
            resident: field("VmRSS:"),
            heap: field("RssAnon:"),
            descriptors: self.descriptors().len(),
            threads: field("Threads:"),
        }
    }

    /// The numbers of its open file descriptors.
    pub fn descriptors(&self) -> Vec<u32> {
        let entries = fs::read_dir(format!("/proc/{}/fd", self.id())).expect("list descriptors");
        let numbers = entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        numbers.collect()
    }
}
