package backup

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/klauspost/compress/zstd"

	"github.com/tlogfs/tlogfs/engine/archive"
	"github.com/tlogfs/tlogfs/engine/meta"
)

const (
	format  = "tlogfs-tree"
	version = 1

	maxStoredBytes  = 256 << 20
	maxDecodedBytes = 1 << 30
)

// Text is any bytes. In JSON it is percent-encoded.
type Text string

// MarshalText implements encoding.TextMarshaler.
func (t Text) MarshalText() ([]byte, error) {
	return []byte(strings.ReplaceAll(url.PathEscape(string(t)), "%2F", "/")), nil
}

// UnmarshalText implements encoding.TextUnmarshaler.
func (t *Text) UnmarshalText(encoded []byte) error {
	decoded, err := url.PathUnescape(string(encoded))
	*t = Text(decoded)
	return err
}

// Snapshot is a tree as one export found it.
type Snapshot struct {
	Header
	Number uint64
	// Files has the top directory first, and each directory before what is in it.
	Files []File
}

// Header is the first line of a snapshot.
type Header struct {
	Format  string    `json:"format"`
	Version int       `json:"version"`
	Cluster string    `json:"cluster"`
	Path    Text      `json:"path"` // of the top directory; informational
	Time    time.Time `json:"time"`
	Count   int       `json:"files"`
	// Omitted says why each file that is left out could not be exported.
	Omitted []Text `json:"omitted,omitempty"`
}

// Kind is a type of file.
type Kind string

// The kinds.
const (
	KindLog       Kind = "log"
	KindDirectory Kind = "directory"
	KindSymlink   Kind = "symlink"
)

// Top is the path of the top directory.
const Top = "."

// File is a log, a directory or a symlink.
type File struct {
	Path   Text    `json:"path"` // from the top directory
	Kind   Kind    `json:"kind"`
	Mode   uint32  `json:"mode"`
	UID    uint32  `json:"uid"`
	GID    uint32  `json:"gid"`
	Atime  int64   `json:"atime"`
	Mtime  int64   `json:"mtime"`
	Target Text    `json:"target,omitempty"`
	Xattrs []Xattr `json:"xattrs,omitempty"`
	// Settings has those that are not at their defaults.
	Settings map[string]string `json:"settings,omitempty"`
	Log      *Log              `json:"log,omitempty"`
}

// Xattr is an extended attribute that tlogfs does not interpret.
type Xattr struct {
	Name  Text `json:"name"`
	Value Text `json:"value"`
}

// Log is what only a log has.
type Log struct {
	ID uint64 `json:"id"`
	// Series is shared by the logs that number their records as one. Their ids give their order.
	Series uint64     `json:"series"`
	State  meta.State `json:"state"`
	// ArchiveTo is the destination of a log that is archiving or archived.
	ArchiveTo string `json:"archive_to,omitempty"`
	// AwaitsArchive marks a closed log that archive.after has kept on the nodes so far.
	AwaitsArchive bool `json:"awaits_archive,omitempty"`
	Range
	FirstOffset uint64 `json:"first_offset"`
	EndOffset   uint64 `json:"end_offset"`
	// Pointers are those of the series. Only its last log has them.
	Pointers map[string]uint64 `json:"pointers,omitempty"`
	// Pieces cover the range, in order. They may overlap, and reach beyond it.
	Pieces []Piece `json:"pieces,omitempty"`
}

// Bytes is the size of the log's records.
func (l *Log) Bytes() uint64 { return l.EndOffset - l.FirstOffset }

func (s *Snapshot) encode() ([]byte, error) {
	header := s.Header
	header.Format, header.Version, header.Count = format, version, len(s.Files)
	var stored bytes.Buffer
	compressor, err := zstd.NewWriter(&stored, zstd.WithEncoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	counted := &countingWriter{Writer: compressor}
	lines := json.NewEncoder(counted)
	err = lines.Encode(header)
	for i := 0; i < len(s.Files) && err == nil; i++ {
		err = lines.Encode(&s.Files[i])
	}
	if err := errors.Join(err, compressor.Close()); err != nil {
		return nil, err
	}
	if stored.Len() > maxStoredBytes || counted.bytes > maxDecodedBytes {
		return nil, errors.New("the tree is too large for one snapshot; export its directories one by one")
	}
	return stored.Bytes(), nil
}

type countingWriter struct {
	io.Writer
	bytes int
}

func (w *countingWriter) Write(p []byte) (int, error) {
	w.bytes += len(p)
	return w.Writer.Write(p)
}

func decode(stored []byte) (*Snapshot, error) {
	text, err := zstd.NewReader(bytes.NewReader(stored), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return nil, err
	}
	defer text.Close()
	lines := json.NewDecoder(io.LimitReader(text, maxDecodedBytes))
	s := &Snapshot{}
	if err := lines.Decode(&s.Header); err != nil || s.Format != format {
		return nil, errors.Join(errors.New("it is not a snapshot of a tree"), err)
	}
	if s.Version != version {
		return nil, fmt.Errorf("%w %d; this program reads version %d", archive.ErrVersion, s.Version, version)
	}
	for {
		var f File
		if err := lines.Decode(&f); errors.Is(err, io.EOF) {
			return s, s.check()
		} else if err != nil {
			return nil, err
		}
		s.Files = append(s.Files, f)
	}
}

// check refuses a snapshot that is not a tree. Restoring one could reach outside its directory, or through a symlink.
func (s *Snapshot) check() error {
	if len(s.Files) == 0 || len(s.Files) != s.Count || s.Files[0].Path != Top || s.Files[0].Kind != KindDirectory {
		return errors.New("it is not whole")
	}
	kinds := map[Text]Kind{}
	logs := map[uint64]bool{}
	for i := range s.Files {
		f := &s.Files[i]
		name := string(f.Path)
		if i > 0 && (name != path.Clean(name) || name == ".." || kinds[f.Path] != "" || kinds[Text(path.Dir(name))] != KindDirectory) {
			return fmt.Errorf("%q is not a new name in one of its directories", name)
		}
		kinds[f.Path] = f.Kind
		if err := f.check(); err != nil {
			return fmt.Errorf("%q: %w", name, err)
		}
		if f.Log != nil && logs[f.Log.ID] {
			return fmt.Errorf("log %d has two names", f.Log.ID)
		} else if f.Log != nil {
			logs[f.Log.ID] = true
		}
	}
	return nil
}

func (f *File) check() error {
	if f.Kind != KindLog && f.Kind != KindDirectory && f.Kind != KindSymlink || (f.Kind == KindLog) != (f.Log != nil) {
		return errors.New("it is no log, directory or symlink")
	}
	for _, x := range f.Xattrs {
		if strings.HasPrefix(string(x.Name), meta.ControlPrefix) {
			return fmt.Errorf("%q is not a stored attribute", x.Name)
		}
	}
	if f.Log == nil {
		return nil
	}
	next := f.Log.First
	for _, p := range f.Log.Pieces {
		if p.First <= next {
			next = max(next, p.End)
		}
	}
	if next < f.Log.End || f.Log.End < f.Log.First {
		return fmt.Errorf("no piece has record %d", next)
	}
	return nil
}
