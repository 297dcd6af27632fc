package archive

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"strings"

	"github.com/tlogfs/tlogfs/engine/archive/file"
	"github.com/tlogfs/tlogfs/engine/archive/hdfs"
	"github.com/tlogfs/tlogfs/engine/archive/s3"
	"github.com/tlogfs/tlogfs/engine/archive/store"
)

// Roots are the places where a node may write and read archives.
type Roots struct{ roots []*root }

type root struct {
	address address
	store   store.Store
	located bool // it is a URL that a user gave, and not a node's root
}

func parseRoot(text string) (*root, error) {
	a, err := parseAddress(text)
	if err != nil {
		return nil, err
	}
	return newRoot(a)
}

func newRoot(a address) (_ *root, err error) {
	var s store.Store
	timeout := cmp.Or(a.access.timeout, defaultTimeout)
	switch a.scheme {
	case "file":
		s = file.Store(a.path)
	case "hdfs":
		s = hdfs.New(a.host, a.path, timeout)
	case "s3":
		s, err = s3.New(s3.Config{
			Endpoint: a.endpoint, Region: a.region, Bucket: a.host, Prefix: a.path,
			InstanceCredentials: a.access.instanceCredentials, Uploads: a.access.uploads,
		})
	}
	if err != nil {
		return nil, fmt.Errorf("%v: %w", a, err)
	}
	return &root{address: a, store: store.Timed(s, timeout)}, nil
}

// NewRoots parses the URLs of the roots. It contacts nothing.
func NewRoots(urls []string) (*Roots, error) {
	r := &Roots{}
	for i, text := range urls {
		added, err := parseRoot(text)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("archive root %d: %w", i+1, err), r.Close())
		}
		r.roots = append(r.roots, added)
	}
	return r, nil
}

// Close drops the connections to the stores.
func (r *Roots) Close() (err error) {
	for _, root := range r.roots {
		err = errors.Join(err, root.store.Close())
	}
	return err
}

// LocalDirs returns the directories of the file:// roots.
func (r *Roots) LocalDirs() (dirs []string) {
	for _, root := range r.roots {
		if root.address.scheme == "file" {
			dirs = append(dirs, root.address.path)
		}
	}
	return dirs
}

// Resolve finds a URL at or below one of the roots, without I/O. The empty string and "default" name the
// first root. The URL only selects a root: the options for reaching the store always come from the root.
func (r *Roots) Resolve(text string) (Location, error) {
	if len(r.roots) == 0 {
		return Location{}, fmt.Errorf("%w: this node was started without --archive-root", ErrOutsideRoots)
	}
	if text == "" || strings.EqualFold(text, "default") {
		return Location{root: r.roots[0], dir: "."}, nil
	}
	a, err := parseAddress(text)
	if err != nil {
		return Location{}, err
	}
	var best Location
	for _, root := range r.roots {
		if a.access != (access{}) && a.access != root.address.access {
			continue
		}
		// The innermost root wins, because it may be a symlink that leads out of an outer root.
		if dir, ok := a.below(root.address); ok && (best.root == nil || len(root.address.path) > len(best.root.address.path)) {
			best = Location{root: root, dir: dir}
		}
	}
	if best.root == nil && a.access != (access{}) {
		return Location{}, fmt.Errorf("%w: no root holds %v and has those options", ErrOutsideRoots, a)
	} else if best.root == nil {
		return Location{}, fmt.Errorf("%v is %w", a, ErrOutsideRoots)
	}
	return best, nil
}

// Location is a directory in a store.
type Location struct {
	root      *root
	dir       string // relative to the root
	ownsStore bool
}

// Root returns the root that a location is under. It is open for as long as the location is.
func (l Location) Root() Location { return Location{root: l.root, dir: "."} }

// Locate returns the location that a URL names, taking the options from the URL
// itself. It is for commands that run as the user who gave the URL. The caller
// closes the location.
func Locate(text string) (Location, error) {
	a, err := parseAddress(text)
	if err != nil {
		return Location{}, err
	}
	return locate(a)
}

func locate(a address) (Location, error) {
	root, err := newRoot(a)
	if err != nil {
		return Location{}, err
	}
	root.located = true
	return Location{root: root, dir: ".", ownsStore: true}, nil
}

// Close releases a location that [Locate] returned, and does nothing to others.
func (l Location) Close() error {
	if !l.ownsStore {
		return nil
	}
	return l.root.store.Close()
}

// String returns the canonical URL, which holds no credentials.
func (l Location) String() string {
	if l.root == nil {
		return ""
	}
	a := l.root.address
	a.path = path.Join(a.path, l.dir)
	return a.String()
}

// Child returns the location one level down. Characters of name that could lead
// anywhere else, or that some store refuses, are percent-encoded.
func (l Location) Child(name string) Location {
	return Location{root: l.root, dir: l.key(escapeName(name))}
}

func escapeName(name string) string {
	name = url.QueryEscape(name)
	if strings.Trim(name, ".") == "" {
		return "%2E" + name
	}
	return name
}

// Name returns the last component of the location's path.
func (l Location) Name() string { return path.Base(path.Join(l.root.address.path, l.dir)) }

// Parent returns the location one level up, which the caller closes. It fails above a node's root.
func (l Location) Parent() (Location, error) {
	switch {
	case l.dir != ".":
		return Location{root: l.root, dir: path.Dir(l.dir)}, nil
	case !l.root.located:
		return Location{}, fmt.Errorf("the directory above %v is %w", l, ErrOutsideRoots)
	}
	above := l.root.address
	above.path = path.Dir(above.path)
	return locate(above)
}

// Check verifies that an archive can be written here. It leaves nothing behind, except that it creates a
// missing file:// root.
func (l Location) Check(ctx context.Context) error {
	if err := l.root.store.Probe(ctx, l.dir); err != nil {
		return fmt.Errorf("cannot write to %v: %w", l, err)
	}
	return nil
}

// Sweep removes the uploads that interrupted copies have left here. A copy that is still running may fail.
func (l Location) Sweep(ctx context.Context) error {
	if err := l.root.store.Sweep(ctx, l.dir); err != nil {
		return fmt.Errorf("remove unfinished uploads from %v: %w", l, err)
	}
	return nil
}

func (l Location) key(name string) string { return path.Join(l.dir, name) }
