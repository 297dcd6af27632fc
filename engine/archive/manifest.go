package archive

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"

	"github.com/tlogfs/tlogfs/engine/archive/store"
	"github.com/tlogfs/tlogfs/tlog"
)

const (
	manifestName     = "manifest.json"
	indexName        = "index"
	manifestFormat   = "tlogfs-archive"
	maxManifestBytes = 1 << 20
)

// Description says which log an archive holds, and which of its records.
type Description struct {
	Cluster        string
	Log            uint64
	Path           string // any bytes; informational
	Mode, UID, GID uint32
	First, End     tlog.Position
}

type manifest struct {
	Description
	pages []span
	hash  [sha256.Size]byte // of the stored bytes
}

// manifestEnvelope holds the fields that are common to every version of the manifest.
type manifestEnvelope struct {
	Format  string          `json:"format"`
	Version int             `json:"version"`
	CRC     uint32          `json:"crc32c"` // of Archive, for readers that were not given the manifest's hash
	Archive json.RawMessage `json:"archive"`
}

type manifestBody struct {
	Cluster     string `json:"cluster"` // percent-encoded, like Path, because JSON cannot hold arbitrary bytes
	Log         uint64 `json:"log"`
	Path        string `json:"path"`
	Mode        uint32 `json:"mode"`
	UID         uint32 `json:"uid"`
	GID         uint32 `json:"gid"`
	FirstRecord uint64 `json:"first_record"`
	FirstOffset uint64 `json:"first_offset"`
	EndRecord   uint64 `json:"end_record"`
	EndOffset   uint64 `json:"end_offset"`
	Pages       []byte `json:"pages"`
}

func escape(text string) string { return strings.ReplaceAll(url.PathEscape(text), "%2F", "/") }

func encodeManifest(d Description, pages []span) ([]byte, error) {
	body, err := json.Marshal(manifestBody{
		escape(d.Cluster), d.Log, escape(d.Path), d.Mode, d.UID, d.GID,
		d.First.Record, d.First.Offset, d.End.Record, d.End.Offset, appendSpans(nil, pages),
	})
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(manifestEnvelope{manifestFormat, formatVersion, checksum(body), body})
	if len(encoded) >= maxManifestBytes {
		return nil, errors.New("the log's path is too long for a manifest")
	}
	return append(encoded, '\n'), err
}

func decodeManifest(encoded []byte) (manifest, error) {
	var envelope manifestEnvelope
	if json.Unmarshal(encoded, &envelope) != nil || envelope.Format != manifestFormat {
		return manifest{}, errNotManifest
	}
	if envelope.Version != formatVersion {
		return manifest{}, fmt.Errorf("%w %d; this program reads version %d", ErrVersion, envelope.Version, formatVersion)
	}
	if checksum(envelope.Archive) != envelope.CRC {
		return manifest{}, errChecksum
	}
	var b manifestBody
	if err := json.Unmarshal(envelope.Archive, &b); err != nil {
		return manifest{}, err
	}
	cluster, clusterErr := url.PathUnescape(b.Cluster)
	path, pathErr := url.PathUnescape(b.Path)
	first := tlog.Position{Record: b.FirstRecord, Offset: b.FirstOffset}
	end := tlog.Position{Record: b.EndRecord, Offset: b.EndOffset}
	pages, pagesErr := decodeSpans(b.Pages, first, partsPerPage*spanBytes)
	if err := errors.Join(clusterErr, pathErr, pagesErr); err != nil {
		return manifest{}, err
	}
	if len(pages) == 0 || pages[len(pages)-1].end != end {
		return manifest{}, errors.New("its pages do not reach the end of the log")
	}
	return manifest{Description{cluster, b.Log, path, b.Mode, b.UID, b.GID, first, end}, pages, sha256.Sum256(encoded)}, nil
}

var errNotManifest = errors.New("not a whole manifest of a tlogfs archive")

// encodeIndex returns the index object for the parts, and its pages.
func encodeIndex(parts []span) (index []byte, pages []span) {
	for page := range slices.Chunk(parts, partsPerPage) {
		at := len(index)
		index = appendSpans(index, page)
		pages = append(pages, enclose(page[0].start, page, int64(at), index[at:]))
	}
	return index, pages
}

func (l Location) readManifest(ctx context.Context) (manifest, error) {
	var encoded []byte
	body, _, err := l.root.store.Get(ctx, l.key(manifestName), 0, maxManifestBytes)
	if err == nil {
		defer body.Close()
		encoded, err = io.ReadAll(body)
	}
	if errors.Is(err, store.ErrNoObject) {
		return manifest{}, fmt.Errorf("%w: no finished archive at %v (%s: %w)", ErrNotFound, l, manifestName, err)
	} else if err != nil {
		return manifest{}, fmt.Errorf("read %s of %v: %w", manifestName, l, err)
	}
	m, err := decodeManifest(encoded)
	if errors.Is(err, ErrVersion) {
		return manifest{}, fmt.Errorf("%v: %w", l, err)
	} else if err != nil {
		return manifest{}, fmt.Errorf("%w at %v: no record can be read: %s: %w", ErrDamaged, l, manifestName, err)
	}
	return m, nil
}
