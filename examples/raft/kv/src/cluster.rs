//! Three child processes on loopback, to be killed and started again.

use std::io;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use crate::{Client, NODES};

/// Dropping it kills the nodes.
pub struct Cluster {
    /// A program and its first argument, which the arguments of a [`Setup`](crate::Setup) follow.
    command: (PathBuf, String),
    dir: PathBuf,
    addresses: [String; 3],
    children: [Option<Child>; 3],
}

impl Cluster {
    /// Starts three nodes, each with a directory of its own in `dir`.
    pub fn start(program: impl Into<PathBuf>, argument: &str, dir: &Path) -> io::Result<Cluster> {
        // Below the ports of outgoing connections, so that a node finds its own free again.
        let bind = |_| TcpListener::bind(("127.0.0.1", fastrand::u16(10_000..30_000))).ok();
        let free: Vec<TcpListener> = (0..100).filter_map(bind).take(NODES.len()).collect();
        let addresses = free.into_iter().map(|port| Ok(port.local_addr()?.to_string()));
        let addresses = addresses.collect::<io::Result<Vec<_>>>()?.try_into();
        let mut cluster = Cluster {
            command: (program.into(), argument.to_owned()),
            dir: dir.to_owned(),
            addresses: addresses.map_err(|_| io::Error::other("no port is free on loopback"))?,
            children: Default::default(),
        };
        NODES.into_iter().try_for_each(|node| cluster.restart(node))?;
        Ok(cluster)
    }

    /// For a node's process: ends it when the process that holds its `Cluster` does, even by a kill.
    pub fn exit_with_parent() {
        std::thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(0);
        });
    }

    /// A client of these nodes.
    pub fn client(&self) -> Client {
        Client::new(&self.addresses)
    }

    /// Kills the nodes, all before it waits for any.
    pub fn kill(&mut self, nodes: &[u64]) -> io::Result<()> {
        let take = |&node: &u64| self.children[node as usize].take();
        let mut children: Vec<Child> = nodes.iter().filter_map(take).collect();
        children.iter_mut().try_for_each(Child::kill)?;
        children.iter_mut().try_for_each(|child| child.wait().map(drop))
    }

    /// Starts a node, unless it has been started and not killed.
    pub fn restart(&mut self, node: u64) -> io::Result<()> {
        let child = &mut self.children[node as usize];
        if child.is_none() {
            let mut command = Command::new(&self.command.0);
            command.arg(&self.command.1).arg(self.dir.join(format!("node-{node}")));
            command.arg(node.to_string()).args(&self.addresses).stdin(Stdio::piped());
            *child = Some(command.spawn()?);
        }
        Ok(())
    }

    /// How a node ended, if it did so by itself.
    pub fn exit_status(&mut self, node: u64) -> io::Result<Option<ExitStatus>> {
        self.children[node as usize].as_mut().map_or(Ok(None), Child::try_wait)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = self.kill(&NODES);
    }
}
