//! Work that can block, kept off the runtime.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
    thread,
};

use tokio::sync::oneshot;

use super::failure::Failure;

/// The most that is read of a file, an HTTP body or a command's output.
pub(super) const MAX_READ: usize = 1024 * 1024;

/// Runs one job at a time, each on a thread of its own.
///
/// A job on a dead NFS mount never returns. In tokio's blocking pool it would hold up the daemon's
/// exit, and one more for each run would use the pool up.
pub(super) struct Offload<T> {
    running: Option<oneshot::Receiver<T>>,
}

impl<T> Default for Offload<T> {
    fn default() -> Self {
        Self { running: None }
    }
}

impl<T: Send + 'static> Offload<T> {
    /// If an earlier call was cancelled and its job is still at work, waits for that one instead.
    pub(super) async fn run(
        &mut self,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Failure> {
        // An answer that came in between two runs is out of date.
        let running = match self.running.take().filter(oneshot::Receiver::is_empty) {
            Some(running) => running,
            None => start(job)?,
        };
        let answer = self.running.insert(running).await;
        self.running = None;
        answer.map_err(|_| Failure::other("the probe's thread gave no answer"))
    }
}

fn start<T: Send + 'static>(
    job: impl FnOnce() -> T + Send + 'static,
) -> Result<oneshot::Receiver<T>, Failure> {
    let (sender, receiver) = oneshot::channel();
    let thread = thread::Builder::new().name("vipd-probe".to_owned());
    match thread.spawn(move || drop(sender.send(job()))) {
        Ok(_) => Ok(receiver),
        Err(error) => Err(Failure::other(format!("cannot start a thread: {error}"))),
    }
}

/// Reads a file of up to [`MAX_READ`] bytes. Blocks.
pub(super) fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut contents = Vec::new();
    (File::open(path)?.take(MAX_READ as u64 + 1)).read_to_end(&mut contents)?;
    if contents.len() > MAX_READ {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(contents)
}
