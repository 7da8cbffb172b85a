//! The features and keys that an open asks for, set against those that a log has. It does no I/O on
//! the log, so a refusal here changes nothing.

use std::sync::Arc;

use super::settings::Settings;
use crate::codec::{Keyring, Sealer, Secret, check_built_in};
use crate::error::{Error, ErrorKind, Result};
use crate::format::control::Control;
use crate::format::features::Required;
use crate::format::keys::{KeyEntry, KeyTable};
use crate::lsn::Lsn;

pub struct Upgrade<'a> {
    settings: &'a Settings,
    /// The key to seal under, and its id.
    current: Option<(u32, Arc<dyn Secret>)>,
}

impl<'a> Upgrade<'a> {
    pub fn new(settings: &'a Settings) -> Result<Upgrade<'a>> {
        let current = settings.keys.as_ref().map(|keys| -> Result<_> {
            let id = keys.current_id()?;
            let lacking =
                || Error::new(ErrorKind::WrongKey, format!("there is no current key, {id}"));
            Ok((id, keys.key(id)?.ok_or_else(lacking)?))
        });
        Ok(Upgrade { settings, current: current.transpose()? })
    }

    /// The bits that what is appended from now on may need.
    pub fn required(&self) -> Required {
        let times = self.settings.time_step.map_or(Required::NONE, |_| Required::TIMES);
        let sealing = self.current.as_ref().map_or(Required::NONE, |_| Required::ENCRYPTION);
        self.settings.compression.packing().required()
            | times
            | sealing
            | self.settings.layer.required
            | self.settings.mirror.as_ref().map_or(Required::NONE, |_| Required::MIRROR)
    }

    /// Gives a new log its features.
    pub fn begin(&self, control: &mut Control) {
        control.features.required = self.required();
        control.features.keys = self.new_table(control, Lsn::ZERO, control.mark);
        control.take_note_of_features();
    }

    fn entry(&self, control: &Control, plain_until: Lsn, start: Lsn) -> Option<KeyEntry> {
        let (id, secret) = self.current.as_ref()?;
        Some(KeyEntry {
            id: *id,
            start,
            check: secret.check_value(control.layout.log_id, plain_until),
        })
    }

    fn new_table(&self, control: &Control, plain_until: Lsn, start: Lsn) -> Option<KeyTable> {
        self.entry(control, plain_until, start).map(|entry| KeyTable::new(plain_until, entry))
    }

    /// Fails unless the log is opened by the layer that made it, and with its mirror.
    pub fn check_layer(&self, control: &Control) -> Result<()> {
        if control.features.has_mirror() && self.settings.mirror.is_none() {
            let message = "this is one half of a mirror; open it with `Options::mirror`, or promote it \
                           to give up the other";
            return Err(Error::new(ErrorKind::InvalidOptions, message));
        }
        let has_streams = |required: Required| required.contains(Required::STREAMS);
        let message = match (has_streams(control.features.required), has_streams(self.required())) {
            (true, false) => {
                "the log holds streams; open it with `Streams::open` or `open_streams`"
            }
            (false, true) => {
                "the log holds no streams; open it with `Wal::open` or `Options::open`"
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// Fails unless this build, with these keys, can read all of a log that ends at `end`. Gives the
    /// keys, if it is encrypted.
    pub fn unlock(&self, control: &Control, end: Lsn) -> Result<Option<Keyring>> {
        check_built_in(control.features.required)?;
        let Some(table) = &control.features.keys else {
            if self.current.is_none() || self.settings.encrypt_existing {
                return Ok(None);
            }
            let message = "the log is not encrypted; set `encrypt_existing` to encrypt it from its \
                           end on, or open it without keys";
            return Err(Error::new(ErrorKind::InvalidOptions, message));
        };
        let (mut keyring, needed) =
            (Keyring::new(control.layout, table.clone()), control.key_ids(end));
        if let (Some(provider), Some((id, secret))) = (&self.settings.keys, &self.current) {
            keyring.add(*id, secret.clone())?;
            keyring.fetch(&**provider, &needed)?;
        }
        keyring.check_has(&needed)?;
        keyring.open_note(control)?;
        Ok(Some(keyring))
    }

    /// Gives `control` the features for an epoch that starts at `end`. `keys` are those from `unlock`.
    pub fn apply(
        &self,
        control: &mut Control,
        end: Lsn,
        keys: Option<&Keyring>,
    ) -> Result<Option<Sealer>> {
        let before = control.features.clone();
        control.features.required = before.required | self.required();
        let sealer = self.current.clone().map(|current| self.encrypt(control, end, keys, current));
        let sealer = sealer.transpose()?;
        if control.features != before {
            control.features.check_fit()?;
        }
        Ok(sealer)
    }

    fn encrypt(
        &self,
        control: &mut Control,
        end: Lsn,
        keys: Option<&Keyring>,
        (id, secret): (u32, Arc<dyn Secret>),
    ) -> Result<Sealer> {
        let mut note =
            keys.map_or_else(|| Ok(control.note.clone()), |keys| keys.open_note(control))?;
        let table = control.features.keys.clone().or_else(|| self.new_table(control, end, end));
        let mut table = table.expect("there is a current key");
        let entry = self.entry(control, table.plain_until, end).expect("there is a current key");
        table.continue_with(entry, control.layout.start_of(control.oldest()));
        let mut keyring = match keys {
            Some(keys) => keys.with_table(table.clone()),
            None => Keyring::new(control.layout, table.clone()),
        };
        keyring.add(id, secret)?;
        let sealer = Sealer::new(keyring)?;
        // So that the note does not keep an old key needed.
        if control.features.note_seal.is_none_or(|seal| seal.key.id() != id) {
            control.features.note_seal = sealer.seal_note(control.checkpoint, &mut note)?;
            control.note = note;
        }
        control.features.keys = Some(table);
        Ok(sealer)
    }
}
