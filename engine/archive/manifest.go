package archive

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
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

// The versions of the manifest.
const (
	plainVersion  = 1
	sealedVersion = 2
)

// Description says which log an archive holds, and which of its records.
type Description struct {
	Cluster        string
	Log            uint64
	Path           string // any bytes; informational
	Mode, UID, GID uint32
	First, End     tlog.Position

	// Sealed says that the manifest has the SHA-256 of the records, and the rest of these fields.
	Sealed bool
	// Job is the number of the job that made the copy, or 0 if no job did.
	Job uint64
	// Series is the id of the first log in the log's series. It is 0 in an export.
	Series uint64
	// At most one of Previous and Break is set, and neither for the first log of a series.
	Previous Link
	Break    Break
}

// Bytes is the size of the records.
func (d Description) Bytes() uint64 { return d.End.Offset - d.First.Offset }

// SameSeries reports whether two archives, neither of them an export, are of logs in one series.
func (d Description) SameSeries(other Description) bool {
	return d.Series != 0 && d.Series == other.Series && d.Cluster == other.Cluster
}

// DirName is the name of the directory to which a job wrote a sealed archive.
func (d Description) DirName() string { return Origin{d.Cluster, d.Log}.dirName(d.Job) }

// Linked reports whether the archive is chained to one before it.
func (d Description) Linked() bool { return d.Previous != Link{} }

// Summary is all that a manifest says of a finished archive. Contents is set only if that is sealed.
type Summary struct {
	Description
	Contents
	// LastTime is the commit time of the last record, or 0 if there is none.
	LastTime int64
	// Manifest is the SHA-256 of the stored manifest. For a sealed archive that is its seal.
	Manifest Hash
}

type manifest struct {
	Description
	contents Contents
	pages    []span
	hash     Hash // of the stored bytes
}

func (m manifest) summary() Summary {
	return Summary{m.Description, m.contents, m.pages[len(m.pages)-1].lastTime, m.hash}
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
	sealedBody
}

// sealedBody is what version 2 adds.
type sealedBody struct {
	Job        uint64 `json:"job,omitzero"`
	FirstTime  int64  `json:"first_time,omitzero"`
	Digest     Hash   `json:"sha256,omitzero"`
	RunsDigest Hash   `json:"runs_sha256,omitzero"`
	Series     uint64 `json:"series,omitzero"`
	Previous   Link   `json:"previous,omitzero"`
	Break      Break  `json:"break,omitzero"`
}

func escape(text string) string { return strings.ReplaceAll(url.PathEscape(text), "%2F", "/") }

func encodeManifest(d Description, c Contents, pages []span) ([]byte, error) {
	version, sealed := plainVersion, sealedBody{}
	if d.Sealed {
		version, sealed = sealedVersion, sealedBody{d.Job, c.FirstTime, c.Digest, c.RunsDigest, d.Series, d.Previous, d.Break}
	}
	body, err := json.Marshal(manifestBody{
		escape(d.Cluster), d.Log, escape(d.Path), d.Mode, d.UID, d.GID,
		d.First.Record, d.First.Offset, d.End.Record, d.End.Offset, appendSpans(nil, pages), sealed,
	})
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(manifestEnvelope{manifestFormat, version, checksum(body), body})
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
	if envelope.Version != plainVersion && envelope.Version != sealedVersion {
		return manifest{}, fmt.Errorf("%w %d; this program reads versions %d and %d", ErrVersion, envelope.Version, plainVersion, sealedVersion)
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
	sealed := envelope.Version == sealedVersion
	if !sealed && b.sealedBody != (sealedBody{}) { // The CRC does not cover the version.
		return manifest{}, errors.New("it has members that its version does not")
	}
	d := Description{cluster, b.Log, path, b.Mode, b.UID, b.GID, first, end, sealed, b.Job, b.Series, b.Previous, b.Break}
	return manifest{d, Contents{b.Digest, b.RunsDigest, b.FirstTime}, pages, sha256.Sum256(encoded)}, nil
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
	encoded, err := object{l, manifestName}.readUpTo(ctx, maxManifestBytes)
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
