package crashable

import (
	"bytes"
	"io/fs"
	"maps"
	"slices"

	"github.com/tlogfs/tlogfs/tlog/disk"
)

// Copy is the content of a disk at one moment.
type Copy struct {
	files map[string][]byte
	table map[string][]byte
}

// Copy returns the disk's present content, synced or not.
func (d *Disk) Copy() Copy {
	d.mu.Lock()
	defer d.mu.Unlock()
	c := Copy{files: map[string][]byte{}, table: maps.Clone(d.table)}
	for name, node := range d.files {
		c.files[name] = bytes.Clone(node.data)
	}
	return c
}

// PutBack durably replaces a file, or the table if name is disk.TableFile, with its copy, as another program
// would. It deletes what the copy lacks, so the zero Copy deletes anything.
func (d *Disk) PutBack(c Copy, name string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if name == disk.TableFile {
		clear(d.table)
		maps.Copy(d.table, c.table)
		return
	}
	delete(d.files, name)
	delete(d.durable, name)
	if content, ok := c.files[name]; ok {
		node := d.create(name)
		node.data = bytes.Clone(content)
		node.markSynced()
		d.durable[name] = node
	}
}

// PutAllBack makes the whole disk as it was at the time of a copy. Nothing may be using it.
func (d *Disk) PutAllBack(c Copy) {
	for _, name := range slices.Concat(slices.Collect(maps.Keys(d.Copy().files)), slices.Collect(maps.Keys(c.files))) {
		d.PutBack(c, name)
	}
	d.PutBack(c, disk.TableFile)
}

// Aside returns the names of all that has been set aside.
func (d *Disk) Aside() []string {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Clone(d.aside)
}

func (d *Disk) create(name string) *inode {
	node := &inode{}
	d.touch(node)
	node.number = uint64(node.changed)
	d.files[name] = node
	return node
}

func (d *Disk) touch(node *inode) {
	d.clock++
	node.changed = d.clock
}

func (n *inode) info() disk.Info {
	return disk.Info{Size: int64(len(n.data)), Inode: n.number, Changed: n.changed}
}

func (m *mount) Stat(name string) (info disk.Info, err error) {
	err = m.locked(func(d *Disk) error {
		if d.files[name] == nil {
			return fs.ErrNotExist
		}
		info = d.files[name].info()
		return nil
	})
	return info, err
}

func (f *file) Info() (info disk.Info, err error) {
	err = f.mount.locked(func(*Disk) error { info = f.node.info(); return nil })
	return info, err
}

func (m *mount) Check() error { return nil }

func (m *mount) SetAside(names ...string) (string, error) {
	return disk.AsideDir, m.sync(func(d *Disk) {
		for _, name := range names {
			delete(d.files, name)
			delete(d.durable, name)
		}
		d.aside = append(d.aside, names...)
	})
}

// PrepareAside takes what a new file does.
func (m *mount) PrepareAside() error {
	return m.locked(func(d *Disk) error { return d.refuseOpen(disk.AsideDir, disk.Write) })
}

func (m *mount) AllAside() (folder string, err error) {
	err = m.locked(func(d *Disk) error {
		if slices.Contains(d.aside, disk.TableFile) {
			folder = disk.AsideDir
		}
		return nil
	})
	return folder, err
}

func (m *mount) SetAllAside() (string, error) {
	return disk.AsideDir, m.sync(func(d *Disk) {
		d.aside = append(slices.AppendSeq(d.aside, maps.Keys(d.files)), disk.TableFile)
		clear(d.files)
		clear(d.durable)
		clear(d.table)
	})
}
