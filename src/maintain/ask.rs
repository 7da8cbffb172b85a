//! Asking a log's writer, from another process, to remove a slot.

use std::time::Duration;

use crate::error::{Error, ErrorKind, Result};
use crate::read;
use crate::store::{self, Listing, Request};
use crate::vfs::Dir;

/// Tells whether the slot is gone. If not, the request is withdrawn.
pub fn ask_to_remove_slot(
    dir: Dir,
    name: &str,
    keep_waiting: &mut dyn FnMut() -> bool,
) -> Result<bool> {
    let dir = dir.anchored()?;
    Listing::of(&dir)?.expect_log(&dir)?;
    let dir = dir.held()?;
    if !dir.is_held() {
        let message =
            "this file system cannot tell a writer of requests; close the log to remove the slot";
        return Err(Error::new(ErrorKind::Unsupported, message).in_file(&dir.path));
    }
    let mut asked = store::read_control(&dir)?;
    if !asked.slots.contains_key(name) {
        return Err(store::no_slot(name));
    }
    let request = Request::to_remove(&dir, name);
    request.alone(|| {
        request.make()?;
        let answered = read::poll(&dir, Duration::MAX, || {
            let goes_on = keep_waiting();
            if !request.is_made() {
                // An open deletes it too. Otherwise the slot was removed, though it may be back already.
                let now = store::read_control(&dir)?;
                if now.epoch == asked.epoch || !now.slots.contains_key(name) {
                    return Ok(Some(true));
                }
                asked = now;
                request.make()?;
            }
            Ok((!goes_on).then_some(false))
        });
        request.delete()?;
        // It may have gone in another way, or at the last moment.
        Ok(answered? == Some(true) || !store::read_control(&dir)?.slots.contains_key(name))
    })
}
