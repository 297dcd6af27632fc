package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/tlogfs/tlogfs/engine/archive/store"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	partsInFlight = 4 // being built or uploaded; each takes up to maxPartBytes
	headsInFlight = 8
)

// Progress is how much of an archive is stored and verified. The zero value
// means that nothing is.
type Progress struct {
	Parts int
	Next  tlog.Position
	// Hashes is the state of a sealed archive's hashes after those parts. It may be any bytes.
	Hashes string
}

// Source returns some runs that begin exactly at record. They may extend past the end of the archive, and
// need to stay valid only until the next call.
type Source func(ctx context.Context, record uint64) ([]tlog.Run, error)

// Copy writes the records that d describes to a location of their own, and
// returns the archive once all is durable and verified.
//
// It calls save as parts are finished, and can be resumed from any Progress
// that it saved: after an error, on another node, even while the earlier call
// still runs. It calls read and save one at a time, on the caller's goroutine.
func Copy(ctx context.Context, to Location, d Description, from Progress, read Source, save func(Progress) error) (Summary, error) {
	if from.Parts == 0 {
		from.Next = d.First
	}
	if from.Parts < 0 || from.Parts > maxParts || !inOrder(d.First, from.Next) || !inOrder(from.Next, d.End) {
		return Summary{}, fmt.Errorf("cannot copy records %+v to %+v from %+v", d.First, d.End, from)
	}
	chunks, err := newChunkBuilder()
	if err != nil {
		return Summary{}, err
	}
	if d.Sealed {
		chunks.hasher = newHasher()
	}
	if d.Sealed && from.Parts > 0 {
		if err := chunks.hasher.resume(from.Hashes); err != nil {
			return Summary{}, err
		}
	}
	c := copier{to: to, description: d, builder: &partBuilder{read: read, end: d.End, chunk: chunks}}
	later, err := c.copyRest(ctx, from, save)
	if err != nil {
		return Summary{}, err
	}
	if d.Sealed {
		c.contents = chunks.hasher.contents()
		chunks.hasher = nil // Parts that must be built again have been hashed already.
	}
	// The earlier parts are checked last, so that a job that keeps failing does not repeat that work at each
	// retry.
	earlier, err := c.earlierParts(ctx, from)
	if err != nil {
		return Summary{}, err
	}
	return c.finish(ctx, append(earlier, later...))
}

type copier struct {
	to          Location
	description Description
	contents    Contents
	builder     *partBuilder
}

type upload struct {
	done   chan struct{}
	buffer []byte
	part   span
	hashes string // after this part
	err    error
}

// copyRest stores the parts that follow from, building one while others upload.
func (c *copier) copyRest(ctx context.Context, from Progress, save func(Progress) error) (parts []span, err error) {
	ctx, cancel := context.WithCancel(ctx)
	var uploads []*upload
	defer func() {
		cancel()
		for _, u := range uploads {
			<-u.done
		}
	}()
	var freeBuffers [][]byte
	c.builder.seek(from.Next)
	number := from.Parts
	for {
		more := number == 0 || !c.builder.done() // an empty log still has one part, so that *.zst matches a file
		if !more && len(uploads) == 0 {
			return parts, nil
		}
		if !more || len(uploads) == partsInFlight {
			<-uploads[0].done
		}
		// One call of save covers all the uploads that have finished, because it may be slow.
		saved := len(parts)
		var hashes string
		for len(uploads) > 0 && isClosed(uploads[0].done) && uploads[0].err == nil {
			parts = append(parts, uploads[0].part)
			hashes = uploads[0].hashes
			freeBuffers = append(freeBuffers, uploads[0].buffer)
			uploads = uploads[1:]
		}
		if len(parts) > saved {
			if err := save(Progress{from.Parts + len(parts), parts[len(parts)-1].end, hashes}); err != nil {
				return nil, err
			}
		}
		if len(uploads) > 0 && isClosed(uploads[0].done) && uploads[0].err != nil {
			return nil, uploads[0].err
		}
		if !more {
			continue
		}
		var buffer []byte
		if last := len(freeBuffers) - 1; last >= 0 {
			buffer, freeBuffers = freeBuffers[last], freeBuffers[:last]
		}
		u, err := c.startUpload(ctx, number, buffer)
		if err != nil {
			return nil, err
		}
		uploads = append(uploads, u)
		number++
	}
}

func isClosed(done chan struct{}) bool {
	select {
	case <-done:
		return true
	default:
		return false
	}
}

// startUpload builds the next part, and stores it in the background.
func (c *copier) startUpload(ctx context.Context, number int, buffer []byte) (*upload, error) {
	if number >= maxParts {
		return nil, fmt.Errorf("the log is too large: an archive has at most %d parts", maxParts)
	}
	data, h, err := c.builder.build(ctx, buffer)
	if err != nil {
		return nil, err
	}
	hashes, err := c.builder.chunk.hasher.save()
	if err != nil {
		return nil, err
	}
	u := &upload{done: make(chan struct{}), buffer: data, part: h.span, hashes: hashes}
	go func() {
		defer close(u.done)
		u.err = c.to.part(number).put(ctx, data)
		if errors.Is(u.err, store.ErrExists) {
			// The refused request may still be reading data, so it is not reused.
			u.buffer = nil
			u.part, u.err = adopt(ctx, c.to.part(number), data, h)
		}
	}()
	return u, nil
}

// adopt accepts a part that another attempt stored, if it holds the same records as ours. It compares records
// rather than bytes, because another release of the compressor may produce different bytes.
func adopt(ctx context.Context, o object, data []byte, ours head) (span, error) {
	theirs, err := o.readWholeHead(ctx, ours.span)
	if err != nil {
		return span{}, err
	}
	different := o.damaged(ours.span, errors.New("it exists already, with other records"))
	if theirs.start != ours.start || len(theirs.chunks) != len(ours.chunks) {
		return span{}, different
	}
	o.readChunks(ctx, verifyingDecoder, theirs.chunks, func(i int, stored chunk, readErr error) {
		s := ours.chunks[i]
		want, decodeErr := decodeChunk(readingDecoder, data[s.at:][:s.bytes], s)
		if err == nil {
			err = errors.Join(readErr, decodeErr)
		}
		if err == nil && !reflect.DeepEqual(stored.runs, want.runs) {
			err = different
		}
	})
	return theirs.span, err
}

// earlierParts returns the parts that earlier attempts stored. It copies again any that are missing, which
// happens when a file:// root is not shared between nodes.
func (c *copier) earlierParts(ctx context.Context, from Progress) ([]span, error) {
	parts := make([]span, from.Parts)
	group, groupCtx := errgroup.WithContext(ctx)
	group.SetLimit(headsInFlight)
	for number := 0; number < len(parts) && groupCtx.Err() == nil; number++ {
		group.Go(func() error {
			h, err := c.to.part(number).readWholeHead(groupCtx, span{})
			parts[number] = h.span
			if errors.Is(err, store.ErrNoObject) {
				return nil
			}
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	next := c.description.First
	var buffer []byte
	for number := range parts {
		if parts[number] == (span{}) {
			c.builder.seek(next)
			u, err := c.startUpload(ctx, number, buffer)
			if err != nil {
				return nil, err
			}
			<-u.done
			if u.err != nil {
				return nil, u.err
			}
			parts[number], buffer = u.part, u.buffer
		}
		if parts[number].start != next {
			return nil, c.to.part(number).damaged(parts[number], fmt.Errorf("it should begin at record %d", next.Record))
		}
		next = parts[number].end
	}
	if next != from.Next {
		return nil, fmt.Errorf("%w at %v: %d parts end at record %d and not at record %d",
			ErrDamaged, c.to, from.Parts, next.Record, from.Next.Record)
	}
	return parts, nil
}

// finish stores the index, and then the manifest that makes the archive exist.
func (c *copier) finish(ctx context.Context, parts []span) (Summary, error) {
	index, pages := encodeIndex(parts)
	err := c.to.index().put(ctx, index)
	if errors.Is(err, store.ErrExists) {
		all := span{start: c.description.First, end: c.description.End}
		var stored []byte
		if stored, _, err = c.to.index().read(ctx, all, len(index)); err == nil && !bytes.Equal(stored, index) {
			err = c.to.index().damaged(all, errors.New("it exists already, and lists other parts"))
		}
	}
	if err != nil {
		return Summary{}, err
	}
	return c.putManifest(ctx, pages)
}

// putManifest stores the manifest, and returns the hash of the one that ends up in the store. That may be
// another attempt's, which can give the log a different name or owner.
func (c *copier) putManifest(ctx context.Context, pages []span) (Summary, error) {
	d := c.description
	encoded, err := encodeManifest(d, c.contents, pages)
	if err != nil {
		return Summary{}, err
	}
	if err := (object{c.to, manifestName}).put(ctx, encoded); err != nil && !errors.Is(err, store.ErrExists) {
		return Summary{}, err
	}
	if err := c.to.Sweep(ctx); err != nil {
		return Summary{}, err
	}
	// The manifest is read only after the sweep, because until then a concurrent upload to HDFS could replace
	// it.
	m, err := c.to.readManifest(ctx)
	if err != nil {
		return Summary{}, err
	}
	if m.Cluster != d.Cluster || m.Log != d.Log || m.Sealed != d.Sealed || m.contents != c.contents || m.Previous != d.Previous || !slices.Equal(m.pages, pages) {
		return Summary{}, fmt.Errorf("%v already holds another archive", c.to)
	}
	return m.summary(), nil
}
