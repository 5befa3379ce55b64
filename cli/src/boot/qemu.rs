//! The QEMU process. It reaches the outside only through socket pairs that it inherits, leaves no
//! file behind, and cannot outlive the command, however that ends.

use std::env;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{self, Child, Command, Stdio};

use anyhow::{Result, anyhow};

use super::wire::{EXIT_PORT, LOG_PORT};

/// A running QEMU. Dropping it ends the process.
pub struct Qemu {
    process: Child,
    /// What it printed.
    messages: File,
}

/// One end of each connection to the machine.
pub struct Sockets {
    pub serial: UnixStream,
    pub log: UnixStream,
    pub network: UnixStream,
}

impl Sockets {
    fn pair() -> io::Result<(Sockets, Sockets)> {
        let (serial, log, network) =
            (UnixStream::pair()?, UnixStream::pair()?, UnixStream::pair()?);
        let ours = Sockets { serial: serial.0, log: log.0, network: network.0 };
        Ok((ours, Sockets { serial: serial.1, log: log.1, network: network.1 }))
    }
}

impl Qemu {
    /// Starts `$QEMU` or `qemu-system-x86_64`. It is killed when the calling thread ends.
    pub fn start(image: &[u8], ram: usize, cpus: usize) -> Result<(Qemu, Sockets)> {
        let (ours, theirs) = Sockets::pair()?;
        let (mut kernel, messages) = (tempfile::tempfile()?, tempfile::tempfile()?);
        kernel.write_all(image)?;
        let [serial, log, network] =
            [&theirs.serial, &theirs.log, &theirs.network].map(AsRawFd::as_raw_fd);
        let inherited = [kernel.as_raw_fd(), serial, log, network];

        let program = env::var_os("QEMU").filter(|program| !program.is_empty());
        let program = PathBuf::from(program.unwrap_or("qemu-system-x86_64".into()));
        let mut command = Command::new(&program);
        command.args(arguments(ram, cpus, inherited).split_whitespace());
        command.stdin(Stdio::null()).stdout(messages.try_clone()?).stderr(messages.try_clone()?);
        let parent = process::id();
        // SAFETY: the closure makes only system calls, which are safe between fork and exec.
        unsafe { command.process_group(0).pre_exec(move || prepare_child(parent, inherited)) };

        let process = command.spawn().map_err(|error| match error.kind() {
            ErrorKind::NotFound => anyhow!(
                "booting needs QEMU, and {} was not found: install it \
                 (`apt install qemu-system-x86`), or name it in $QEMU",
                program.display()
            ),
            _ => anyhow!("cannot run QEMU as {}: {error}", program.display()),
        })?;
        Ok((Qemu { process, messages }, ours))
    }

    /// Ends the process, and gives what it printed as lines to append to a message.
    pub fn stop(&mut self) -> String {
        // Each of these fails only if there is nothing left to stop or to read.
        let _ = self.process.kill();
        let _ = self.process.wait();
        let mut text = String::new();
        let _ = self.messages.rewind().and_then(|()| self.messages.read_to_string(&mut text));
        text.lines().flat_map(|line| ["\n  ", line]).collect()
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        self.stop();
    }
}

/// QEMU's command line, which holds no text of the user's.
fn arguments(ram: usize, cpus: usize, [kernel, serial, log, network]: [RawFd; 4]) -> String {
    let megabytes = ram >> 20;
    format!(
        "-machine microvm,acpi=off,pic=on,pit=on,rtc=off,isa-serial=off -accel tcg -cpu max
         -smp {cpus} -m {megabytes}M -nodefaults -no-user-config -no-reboot -display none -nic none
         -global virtio-mmio.force-legacy=false -kernel /proc/self/fd/{kernel}
         -chardev socket,id=log,fd={log} -device isa-debugcon,chardev=log,iobase={LOG_PORT}
         -device isa-debug-exit,iobase={EXIT_PORT}
         -chardev socket,id=serial,fd={serial}
         -device virtio-serial-device,max_ports=1 -device virtconsole,chardev=serial
         -netdev socket,id=wire,fd={network} -device virtio-net-device,netdev=wire"
    )
}

/// Ties the child's life to its parent's, and lets `inherited` survive exec.
fn prepare_child(parent: u32, inherited: [RawFd; 4]) -> io::Result<()> {
    let check = |result| if result == -1 { Err(io::Error::last_os_error()) } else { Ok(()) };
    // SAFETY: this only sets a flag of the process.
    check(unsafe { libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) })?;
    if std::os::unix::process::parent_id() != parent {
        return Err(ErrorKind::Interrupted.into());
    }
    // SAFETY: this only clears the flags of descriptors that the parent keeps open.
    inherited.into_iter().try_for_each(|fd| check(unsafe { libc::fcntl(fd, libc::F_SETFD, 0) }))
}
