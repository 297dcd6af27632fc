package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Verify fetches and checks every stored byte, bypassing the cache, and returns the first damage that it
// finds. If progress is not nil, it is called with the number of the log's bytes checked so far.
func (r *Reader) Verify(ctx context.Context, progress func(doneBytes uint64)) error {
	if _, err := Open(ctx, r.at, r.manifest.hash[:], r.cache); err != nil {
		return err
	}
	if err := r.verifyName(); err != nil {
		return err
	}
	hashes := newHasher()
	count := 0
	for _, page := range r.manifest.pages {
		parts, err := r.at.index().readPage(ctx, page)
		if err != nil {
			return err
		}
		for _, s := range parts {
			if err := verifyPart(ctx, r.at.part(count), s, hashes); err != nil {
				return err
			}
			count++
			if progress != nil {
				progress(s.end.Offset - r.manifest.First.Offset)
			}
		}
	}
	if err := r.verifyContents(hashes.contents()); err != nil {
		return err
	}
	return r.verifyNothingAdded(ctx, count)
}

func verifyPart(ctx context.Context, part object, listed span, hashes *hasher) error {
	h, err := part.readWholeHead(ctx, listed)
	if err == nil {
		err = part.checkListed(h, listed)
	}
	if err != nil {
		return err
	}
	part.readChunks(ctx, verifyingDecoder, h.chunks, func(_ int, c chunk, failure error) {
		err = cmp.Or(err, failure)
		if err == nil {
			hashes.add(c.table, c.data, c.runs[0].Time)
		}
	})
	return err
}

// jobDirs matches the names that Location.ForJob gives, and is strict so that it does not match a date.
var jobDirs = regexp.MustCompile(`^([a-z2-7]{16})-([1-9][0-9]*)-([1-9][0-9]*)$`)

// verifyName finds an archive that has been copied over another. A directory that a user has named says nothing.
func (r *Reader) verifyName() error {
	m, name := r.manifest, jobDirs.FindStringSubmatch(r.at.Name())
	if name == nil || name[1] == m.Cluster && name[2] == strconv.FormatUint(m.Log, 10) && (!m.Sealed || name[3] == strconv.FormatUint(m.Job, 10)) {
		return nil
	}
	return fmt.Errorf("%w at %v: another archive has taken its place: one of %q, log %d of cluster %s", ErrDamaged, r.at, m.Path, m.Log, m.Cluster)
}

func (r *Reader) verifyContents(found Contents) error {
	switch want := r.manifest.contents; {
	case !r.manifest.Sealed || found == want:
		return nil
	case found.Digest != want.Digest:
		return fmt.Errorf("%w at %v: its bytes have been changed: their SHA-256 is %v and should be %v", ErrDamaged, r.at, found.Digest, want.Digest)
	}
	return fmt.Errorf("%w at %v: the times, writers or lengths of its records have been changed", ErrDamaged, r.at)
}

// verifyNothingAdded refuses bytes that no hash covers. Further *.zst files would show in the output of zstd.
func (r *Reader) verifyNothingAdded(ctx context.Context, parts int) error {
	last := r.manifest.pages[len(r.manifest.pages)-1]
	_, size, err := r.at.index().read(ctx, last, 1)
	if err != nil {
		return err
	}
	if size != last.at+int64(last.bytes) {
		return r.at.index().damaged(span{}, errors.New("it has bytes after its last page"))
	}
	entries, err := r.at.Entries(ctx)
	for _, entry := range entries {
		if strings.HasSuffix(entry.Name, ".zst") && !entry.IsDir && (!partNames.MatchString(entry.Name) || entry.Name >= partName(parts)) {
			return fmt.Errorf("%w at %v: %q is no part of it, and zstd would print it with the rest", ErrDamaged, r.at, entry.Name)
		}
	}
	return err
}
