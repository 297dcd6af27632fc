package archive

import (
	"cmp"
	"context"
)

// Verify fetches and checks every stored byte, bypassing the cache, and returns the first damage that it
// finds. If progress is not nil, it is called with the number of the log's bytes checked so far.
func (r *Reader) Verify(ctx context.Context, progress func(doneBytes uint64)) error {
	if _, err := Open(ctx, r.at, r.manifest.hash[:], r.cache); err != nil {
		return err
	}
	for p, page := range r.manifest.pages {
		parts, err := r.at.index().readPage(ctx, page)
		if err != nil {
			return err
		}
		for i, s := range parts {
			if err := verifyPart(ctx, r.at.part(p*partsPerPage+i), s); err != nil {
				return err
			}
			if progress != nil {
				progress(s.end.Offset - r.manifest.First.Offset)
			}
		}
	}
	return nil
}

func verifyPart(ctx context.Context, part object, listed span) error {
	h, err := part.readWholeHead(ctx, listed)
	if err == nil {
		err = part.checkListed(h, listed)
	}
	if err != nil {
		return err
	}
	part.readChunks(ctx, verifyingDecoder, h.chunks, func(_ int, _ chunk, failure error) { err = cmp.Or(err, failure) })
	return err
}
