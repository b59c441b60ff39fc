//! Remembers, in two bytes each, keys that a full table turned away a short while ago. One that
//! comes back is in use; a scan's keys never do.

#[derive(Default)]
pub struct Ghosts {
    /// Each fingerprint stands at the index that its hash gives, until another lands there.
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
