//! Limits a sequence of items by their total size.

/// Takes items until their sizes reach `max_bytes`. The item that crosses the line is still taken,
/// so a caller always makes progress.
pub fn within_bytes<T>(
    items: impl IntoIterator<Item = T>,
    max_bytes: usize,
    size: impl Fn(&T) -> usize,
) -> impl Iterator<Item = T> {
    let (mut items, mut bytes) = (items.into_iter(), 0);
    std::iter::from_fn(move || {
        let item = (bytes < max_bytes).then(|| items.next())??;
        bytes += size(&item);
        Some(item)
    })
}
