package archive

import (
	"context"
	"sync"

	"github.com/tlogfs/tlogfs/tlog"
)

// A streak counts the steps from one chunk to the next. A lookup that happens
// to cross a boundary makes one, so it fetches only what it needs.
const (
	streakToReadAhead = 2 // the rest of the part
	streakPerPart     = 4 // each buys one more part
	maxPartsAhead     = 2
)

// streams recognises sequential readers among a Reader's interleaved callers.
type streams struct {
	mu     sync.Mutex
	recent [16]stream
	oldest int
}

type stream struct {
	end    uint64 // of the chunk that it is in, as a record number
	streak int
}

// enter notes a read in a chunk. It returns the streak if that was a step from
// the chunk before, and otherwise 0.
func (s *streams) enter(chunk span) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	var previous *stream
	for i := range s.recent {
		switch candidate := &s.recent[i]; {
		case candidate.end == chunk.end.Record:
			return 0
		case candidate.end == chunk.start.Record && candidate.end != 0:
			previous = candidate
		}
	}
	if previous == nil {
		s.recent[s.oldest], s.oldest = stream{end: chunk.end.Record}, (s.oldest+1)%len(s.recent)
		return 0
	}
	*previous = stream{chunk.end.Record, previous.streak + 1}
	return previous.streak
}

// readAhead starts to fetch the chunks from next on, with a request for each
// part, as far as the cache has room. Failures are left for a read to meet.
func (r *Reader) readAhead(ctx context.Context, next tlog.Position, streak int) {
	for ahead := 0; ahead <= min(streak/streakPerPart, maxPartsAhead) && next != r.manifest.End; ahead++ {
		seek := tlog.AtRecord(next.Record)
		part, listed, err := r.findPart(ctx, seek)
		if err != nil {
			return
		}
		next = listed.end
		if seek.Value == listed.start.Record {
			// The head stands in for the chunks, until it has told what they are.
			known, claimed := r.cache.claimAhead([]claim{{r.key(part, listed), partWeight}}, true)
			if len(claimed) > 0 {
				go r.fetchPart(ctx, part, listed, claimed[0])
				continue
			}
			if known == 0 && ahead > 0 {
				return
			}
		}
		chunks, err := r.findChunks(ctx, part, listed, seek)
		if err != nil {
			return
		}
		// Later parts can wait for room, and then need only one request.
		if first, items := r.cache.claimAhead(r.claims(part, chunks), ahead > 0); len(items) > 0 {
			go part.readChunks(ctx, readingDecoder, chunks[first:][:len(items)], r.completing(items))
		}
	}
}

// fetchPart fills the cache with a whole part. A request for the head alone
// would cost a round trip, and MinIO as much work as one for a chunk.
func (r *Reader) fetchPart(ctx context.Context, part object, listed span, headItem *item) {
	var h head
	d, err := part.open(ctx, listed, 0, int64(headBytes)+chunksPerPart*maxChunkBytes)
	if err == nil {
		defer d.Close()
		h, err = d.nextHead(listed)
	}
	if err == nil {
		err = part.checkListed(h, listed)
	}
	if err != nil {
		r.cache.complete(headItem, nil, 0, err)
		return
	}
	items := r.cache.passRoom(headItem, r.claims(part, h.chunks))
	chunks, memoryBytes, _ := weigh(h.chunks, nil)
	r.cache.complete(headItem, chunks, memoryBytes, nil)
	d.nextChunks(readingDecoder, chunks, r.completing(items))
}

// claims guesses how much memory chunks will take.
func (r *Reader) claims(part object, chunks []span) []claim {
	claims := make([]claim, len(chunks))
	for i, s := range chunks {
		claims[i] = claim{r.key(part, s), int64(min(max(s.end.Offset-s.start.Offset, chunkWeight), maxChunkWeight))}
	}
	return claims
}

func (r *Reader) completing(items []*item) func(int, chunk, error) {
	return func(i int, c chunk, err error) {
		if items[i] != nil {
			r.cache.complete(items[i], c.runs, c.memoryBytes, err)
		}
	}
}
