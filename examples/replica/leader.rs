//! The leader's side of one connection: it ships durable batches, from where the follower stopped.

use std::io;

use pagewal::{Bookmark, ErrorKind, Lsn, Reader, Wal};

use crate::link::{Link, TIMEOUT};

pub struct Shipper {
    link: Link,
    reader: Reader,
}

impl Shipper {
    /// `None` if the log no longer holds the very record that the follower had last: it has diverged, or
    /// the follower's slot was lost. The follower must then start again from a snapshot.
    pub fn greet(wal: &Wal, mut link: Link) -> io::Result<Option<Shipper>> {
        let bookmark = match link.receive_records()?.pop() {
            Some(bytes) => Bookmark::from_bytes(&bytes)?,
            None => wal.starting_bookmark(wal.first_lsn())?,
        };
        match wal.resume(bookmark) {
            Err(error) if matches!(error.kind(), ErrorKind::Diverged | ErrorKind::Trimmed) => {
                Ok(None)
            }
            reader => Ok(Some(Shipper { link, reader: reader? })),
        }
    }

    pub fn position(&self) -> Lsn {
        self.reader.position()
    }

    /// Sends the next batch, waiting until there is a durable one.
    pub fn ship(&mut self) -> io::Result<()> {
        let mut records = Vec::new();
        loop {
            while let Some(record) = self.reader.next_record()? {
                records.push(record.data().to_vec());
                if record.ends_batch() {
                    records.push(record.bookmark().to_bytes());
                    return self.link.send_records(&records);
                }
            }
            if !self.reader.wait(TIMEOUT)? {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
    }

    /// The bookmark of the next batch that the follower has made durable.
    pub fn acknowledgement(&mut self) -> io::Result<Bookmark> {
        Ok(Bookmark::from_bytes(&self.link.receive_records()?.concat())?)
    }
}
