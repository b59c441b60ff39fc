//! Remembers, in two bytes each, the keys that a full table recently rejected or evicted. A key
//! that comes back is in real use, whereas the keys of a scan never come back.

#[derive(Default)]
pub struct Ghosts {
    /// Fingerprints, indexed by hash. A collision overwrites the older fingerprint.
    prints: Vec<u16>,
}

impl Ghosts {
    pub fn bytes(&self) -> usize {
        size_of_val(self.prints.as_slice())
    }

    pub fn contains(&self, hash: u64) -> bool {
        self.slot(hash).is_some_and(|(index, print)| self.prints[index] == print)
    }

    /// Keeps about as many keys as the table has entries.
    pub fn remember(&mut self, hash: u64, table_len: usize) {
        let wanted = table_len + 1;
        if !(wanted / 2 + 1..=wanted * 4).contains(&self.prints.len()) {
            self.prints = vec![0; wanted * 2];
        }
        if let Some((index, print)) = self.slot(hash) {
            self.prints[index] = print;
        }
    }

    fn slot(&self, hash: u64) -> Option<(usize, u16)> {
        Some(((hash as usize).checked_rem(self.prints.len())?, (hash >> 48) as u16 | 1))
    }
}
