package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sort"
	"unsafe"

	"github.com/tlogfs/tlogfs/engine/archive/store"
	"github.com/tlogfs/tlogfs/tlog"
)

// Reader reads one archive. It is safe for concurrent use and needs no closing.
type Reader struct {
	at       Location
	manifest manifest
	cache    *Cache
	cacheID  string
	streams  streams
}

// Open reads the manifest of the archive at a location. Given the manifest's
// hash, it accepts no other manifest, and a missing one is both
// ErrNotFound and ErrDamaged.
func Open(ctx context.Context, at Location, manifestSHA256 []byte, cache *Cache) (*Reader, error) {
	m, err := at.readManifest(ctx)
	switch {
	case manifestSHA256 != nil && errors.Is(err, store.ErrNoObject):
		return nil, fmt.Errorf("%w: no record can be read: %w", ErrDamaged, err)
	case err != nil:
		return nil, err
	case manifestSHA256 != nil && !bytes.Equal(manifestSHA256, m.hash[:]):
		return nil, fmt.Errorf("%w at %v: no record can be read: %s is not the one that was written", ErrDamaged, at, manifestName)
	}
	return &Reader{at: at, manifest: m, cache: cache, cacheID: string(m.hash[:]) + at.String()}, nil
}

// Description says what the archive holds.
func (r *Reader) Description() Description { return r.manifest.Description }

// Summary returns all that the manifest says.
func (r *Reader) Summary() Summary { return r.manifest.summary() }

// Read returns runs starting at the record sought. It always returns that record, and beyond it at most
// maxBytes of data, often less. It returns no runs if the seek is at or past the end. The runs stay valid
// after later calls, and their bytes must not be changed.
func (r *Reader) Read(ctx context.Context, seek tlog.Seek, maxBytes int) ([]tlog.Run, error) {
	if d := r.manifest.Description; d.First == d.End || find(r.manifest.pages, seek) == len(r.manifest.pages) {
		return nil, nil
	}
	part, listed, err := r.findPart(ctx, seek)
	if err != nil {
		return nil, err
	}
	chunks, err := r.findChunks(ctx, part, listed, seek)
	if err != nil {
		return nil, err
	}
	s := chunks[0]
	if streak := r.streams.enter(s); streak >= streakToReadAhead {
		go r.readAhead(context.WithoutCancel(ctx), s.end, streak)
	}
	runs, err := cached(ctx, r.cache, r.key(part, s), func() (runs []tlog.Run, memoryBytes int64, err error) {
		part.readChunks(ctx, readingDecoder, chunks[:1], func(_ int, c chunk, failure error) {
			runs, memoryBytes, err = c.runs, c.memoryBytes, failure
		})
		return runs, memoryBytes, err
	})
	if err != nil {
		return nil, err
	}
	return take(runs, seek, maxBytes), nil
}

func (r *Reader) key(o object, s span) cacheKey { return cacheKey{r.cacheID, o.name, s.at} }

// findPart returns the part that holds the record sought, which must exist, and its span. Each list has been
// checked to end where its enclosing span ends, so a search below the manifest always finds an entry.
func (r *Reader) findPart(ctx context.Context, seek tlog.Seek) (object, span, error) {
	p := find(r.manifest.pages, seek)
	index := r.at.index()
	page := r.manifest.pages[p]
	parts, err := cached(ctx, r.cache, r.key(index, page), func() ([]span, int64, error) {
		return weigh(index.readPage(ctx, page))
	})
	if err != nil {
		return object{}, span{}, err
	}
	i := find(parts, seek)
	return r.at.part(p*partsPerPage + i), parts[i], nil
}

// findChunks returns the chunks of a part from the one with the record sought on.
func (r *Reader) findChunks(ctx context.Context, part object, listed span, seek tlog.Seek) ([]span, error) {
	chunks, err := cached(ctx, r.cache, r.key(part, listed), func() ([]span, int64, error) {
		h, _, err := part.readHead(ctx, listed)
		if err == nil {
			err = part.checkListed(h, listed)
		}
		return weigh(h.chunks, err)
	})
	if err != nil {
		return nil, err
	}
	chunks = chunks[find(chunks, seek):]
	if len(chunks) == 0 {
		return nil, part.damaged(listed, errors.New("it has no chunks"))
	}
	return chunks, nil
}

func weigh(spans []span, err error) ([]span, int64, error) {
	return spans, int64(len(spans)) * int64(unsafe.Sizeof(span{})), err
}

// take copies the headers of the runs from the record sought on, up to maxBytes of data.
func take(runs []tlog.Run, seek tlog.Seek, maxBytes int) []tlog.Run {
	runs = runs[sort.Search(len(runs), func(i int) bool { return !seek.Beyond(runs[i].End(), runs[i].Time) }):]
	first := runs[0]
	seek.Skip(&first)
	limit := first.Start.Offset + uint64(max(maxBytes, 0))
	whole := sort.Search(len(runs), func(i int) bool { return runs[i].End().Offset > limit })
	taken := slices.Clone(runs[:min(whole+1, len(runs))])
	taken[0] = first
	if whole == len(runs) {
		return taken
	}
	last := &taken[whole]
	rest := taken[whole]
	tlog.AtOffset(limit).Skip(&rest)
	fitting := last.Count - rest.Count
	if fitting == 0 && whole > 0 {
		return taken[:whole]
	}
	*last, _ = last.Cut(max(fitting, 1))
	return taken
}
