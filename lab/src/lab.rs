use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::{env, thread};

use crate::process::Tether;
use crate::{Host, Switch};

/// How many lines of each log a failed test prints.
const LOG_TAIL: usize = 40;

/// One test's hosts, and the folder that holds their files.
#[derive(Clone)]
pub struct Lab(Arc<Folder>);

impl Lab {
    /// An empty lab.
    #[expect(clippy::new_without_default, reason = "it starts a process")]
    pub fn new() -> Self {
        assert!(
            rustix::process::geteuid().is_root(),
            "the lab makes network namespaces, which needs root: run ./test"
        );
        // Not $TMPDIR: socket paths must be short, and hosts mount over /run and /var/tmp.
        let path = tempfile::Builder::new()
            .prefix("vipd-lab-")
            .permissions(Permissions::from_mode(0o755))
            .tempdir_in("/tmp")
            .expect("create the lab's folder")
            .keep();
        let janitor = env::var_os("LAB_KEEP").is_none().then(|| {
            // A host that is still dying may write one more file, hence the second try.
            let script = r#"echo; read -r _; rm -rf "$1" || { sleep 1; rm -rf "$1"; }"#;
            Tether::start(Command::new("sh").args(["-c", script, "sh"]).arg(&path))
        });
        Self(Arc::new(Folder {
            path,
            logs: Mutex::default(),
            janitor,
        }))
    }

    /// Adds a host that has only a loopback interface.
    pub fn host(&self, name: &str) -> Host {
        Host::new(self.clone(), name)
    }

    /// Adds an Ethernet switch.
    pub fn switch(&self, name: &str) -> Switch {
        Switch::new(self.host(name))
    }

    /// The lab's folder, which every host sees at the same path.
    pub fn folder(&self) -> &Path {
        &self.0.path
    }

    pub(crate) fn print_on_failure(&self, log: &Path) {
        self.0.logs.lock().unwrap().push(log.to_owned());
    }
}

struct Folder {
    path: PathBuf,
    logs: Mutex<Vec<PathBuf>>,
    janitor: Option<Tether>,
}

impl Drop for Folder {
    fn drop(&mut self) {
        if thread::panicking() {
            let logs = self.logs.get_mut().into_iter().flatten();
            logs.for_each(|log| print_tail(log));
        }
        if self.janitor.is_none() {
            eprintln!("kept {}", self.path.display());
        }
    }
}

fn print_tail(log: &Path) {
    let bytes = fs::read(log).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    eprintln!("==> {} <==", log.display());
    let skipped = text.lines().count().saturating_sub(LOG_TAIL);
    for line in text.lines().skip(skipped) {
        eprintln!("{line}");
    }
}
