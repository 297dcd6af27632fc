package catalog

import (
	"github.com/tlogfs/tlogfs/engine/errcode"
	"github.com/tlogfs/tlogfs/engine/meta"
)

// Limits of the tree. The whole catalogue must fit in one frame between nodes,
// with room left for new replicas, whose addition cannot be refused.
const (
	MaxTargetBytes = 4095
	MaxNames       = 250_000
	maxBytes       = 64 << 20
)

// bytes is what an entry counts for against maxBytes: roughly its size when encoded.
func (e *Entry) bytes() int {
	bytes := 128 + len(e.Name) + len(e.Target) + 9*(len(e.Founders)+len(e.Placement.Replicas))
	if e.Attrs.Settings != (meta.Settings{}) {
		bytes += 64 + len(e.Attrs.Settings.ArchiveOnClose)
	}
	if e.Origin != nil || e.Ending != nil {
		bytes += 96
	}
	if job := e.ExpiredArchive; job != nil {
		bytes += 512 + len(job.Destination) + 2*len(job.URL) + len(job.Path)
	}
	if e.Inheritance != nil {
		for name := range e.Inheritance.Pointers {
			bytes += 24 + len(name)
		}
	}
	for name, value := range e.Attrs.Xattrs {
		bytes += 8 + len(name) + len(value)
	}
	return bytes
}

func (c *Catalog) checkRoomFor(e *Entry) error {
	if len(c.entries) >= MaxNames {
		return errcode.TooMany.New("the cluster may have %d names", MaxNames)
	}
	return c.checkGrowth(e.bytes())
}

func (c *Catalog) checkGrowth(bytes int) error {
	if bytes > 0 && c.bytes+bytes > maxBytes {
		return errcode.TooMany.New("the cluster's names, with their settings and attributes, may take %d MiB", maxBytes>>20)
	}
	return nil
}
