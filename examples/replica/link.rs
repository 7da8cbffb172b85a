//! The connection between leader and follower. It carries lists of records, with timeouts.
//!
//! 1. The follower sends the last bookmark that it has stored, if it has one.
//! 2. The leader hangs up if its log has diverged from that.
//! 3. The leader sends each batch, with its bookmark as one more record. The follower answers with
//!    that bookmark once the batch is durable.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

pub const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RECORDS: u64 = 1 << 10;
const MAX_RECORD_BYTES: u64 = 1 << 16;

pub struct Link(TcpStream);

impl Link {
    pub fn new(stream: TcpStream) -> io::Result<Link> {
        stream.set_nonblocking(false)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(TIMEOUT))?;
        stream.set_write_timeout(Some(TIMEOUT))?;
        Ok(Link(stream))
    }

    /// Waits for the other side to send something or to hang up, and tells whether it sent.
    pub fn has_more(&self) -> io::Result<bool> {
        Ok(self.0.peek(&mut [0])? > 0)
    }

    fn send_size(&mut self, size: usize) -> io::Result<()> {
        self.0.write_all(&(size as u64).to_le_bytes())
    }

    pub fn send_records(&mut self, records: &[Vec<u8>]) -> io::Result<()> {
        self.send_size(records.len())?;
        for record in records {
            self.send_size(record.len())?;
            self.0.write_all(record)?;
        }
        Ok(())
    }

    pub fn receive_records(&mut self) -> io::Result<Vec<Vec<u8>>> {
        let mut records = Vec::new();
        for _ in 0..self.receive_size(MAX_RECORDS)? {
            let mut record = vec![0; self.receive_size(MAX_RECORD_BYTES)?];
            self.0.read_exact(&mut record)?;
            records.push(record);
        }
        Ok(records)
    }

    fn receive_size(&mut self, limit: u64) -> io::Result<usize> {
        let mut bytes = [0; 8];
        self.0.read_exact(&mut bytes)?;
        let size = u64::from_le_bytes(bytes);
        if size <= limit { Ok(size as usize) } else { Err(io::ErrorKind::InvalidData.into()) }
    }
}
