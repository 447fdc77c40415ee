/// The first levels of a topic or a pattern, taken as one piece of text.
#[derive(Clone, Copy)]
pub struct Stem<'a> {
    whole: &'a [u8],
    levels: usize,
    /// Where the next level starts. It is past the end if there is none.
    next: usize,
}

impl<'a> Stem<'a> {
    /// Returns the stem of no levels.
    #[inline]
    pub fn empty(whole: &'a [u8]) -> Self {
        Self { whole, levels: 0, next: 0 }
    }

    /// Returns the levels of a pattern before its first wildcard, up to `levels_max` of them.
    pub fn of_pattern(pattern: &'a [u8], levels_max: usize) -> Self {
        let mut stem = Self::empty(pattern);
        while stem.levels < levels_max
            && let Some(longer) = stem.extend_to(stem.levels + 1)
            && !matches!(pattern.get(stem.next), Some(b'+' | b'#'))
        {
            stem = longer;
        }
        stem
    }

    /// Returns the stem of this many levels, unless the whole has fewer.
    #[inline]
    pub fn extend_to(mut self, levels: usize) -> Option<Self> {
        while self.levels < levels {
            let rest = self.rest()?;
            self.next += 1 + rest.iter().position(|&byte| byte == b'/').unwrap_or(rest.len());
            self.levels += 1;
        }
        Some(self)
    }

    #[inline]
    pub fn levels(self) -> usize {
        self.levels
    }

    /// Returns its levels, with the slashes between them.
    #[inline]
    pub fn text(self) -> &'a [u8] {
        &self.whole[..self.next.saturating_sub(1)]
    }

    /// Returns the levels after it, if there are any.
    #[inline]
    pub fn rest(self) -> Option<&'a [u8]> {
        self.whole.get(self.next..)
    }
}
