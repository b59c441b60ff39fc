//! Tells, in two bytes, whether an object is read so often that callers should keep a copy.

use crate::Now;

const HOT_READS_PER_SECOND: u8 = 100;

const SECOND: u8 = 0x7f;
/// Set if the object was hot in the second before.
const WAS_HOT: u8 = 0x80;

/// The low bits of a second together with [`WAS_HOT`], and then the reads in that second.
#[derive(Clone, Copy, Default)]
pub struct Heat(pub [u8; 2]);

impl Heat {
    #[inline]
    pub fn count_read(&mut self, now: Now) {
        let (Self([stamp, reads]), second) = (self, now.0 as u8 & SECOND);
        // Threads read the clock at different moments, so a read may be dated a second back.
        let ahead = second.wrapping_sub(*stamp) & SECOND;
        if ahead != 0 && ahead != SECOND {
            let was_hot = ahead == 1 && *reads >= HOT_READS_PER_SECOND;
            (*stamp, *reads) = (second | if was_hot { WAS_HOT } else { 0 }, 0);
        }
        *reads = reads.saturating_add(1);
    }

    #[inline]
    pub fn is_hot(self) -> bool {
        let Self([stamp, reads]) = self;
        stamp & WAS_HOT != 0 || reads >= HOT_READS_PER_SECOND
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
