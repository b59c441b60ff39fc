//! Tells, in four bytes, whether an object is read so often that callers should keep a copy.

use crate::Now;

const HOT_READS_PER_SECOND: u8 = 100;

#[derive(Clone, Copy, Default)]
pub struct Heat {
    /// The low bits of the second that `reads` counts.
    second: u16,
    reads: u8,
    was_hot: bool,
}

impl Heat {
    #[inline]
    pub fn count_read(&mut self, now: Now) {
        let second = now.0 as u16;
        // Threads read the clock at different moments, so a read may be dated a second back.
        let ahead = second.wrapping_sub(self.second);
        if ahead != 0 && ahead != u16::MAX {
            let was_hot = ahead == 1 && self.reads >= HOT_READS_PER_SECOND;
            *self = Self { second, reads: 0, was_hot };
        }
        self.reads = self.reads.saturating_add(1);
    }

    #[inline]
    pub fn is_hot(self) -> bool {
        self.was_hot || self.reads >= HOT_READS_PER_SECOND
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_is_hot_for_as_long_as_the_reads_keep_up() {
        let mut heat = Heat::default();
        let seconds = [(5, 99), (6, 99), (7, 100), (8, 300), (9, 1), (10, 1), (11, 100), (13, 1)];
        let verdicts = seconds.map(|(second, reads)| {
            (0..reads).for_each(|_| heat.count_read(Now(second)));
            heat.is_hot()
        });
        assert_eq!(verdicts, [false, false, true, true, true, false, true, false]);
    }
}
