package client

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/tlogfs/tlogfs/engine/api/pb"
	"github.com/tlogfs/tlogfs/engine/errcode"
)

// File names a log, a directory or a symlink, which need not exist.
//
// CloseLog and the calls that only read are retried on other nodes. The other calls are sent once, to a node
// that has a quorum, and may have taken effect if they return Unavailable.
type File struct {
	client *Client
	path   string // escaped
	id     uint64
}

// Path names whatever is at a path from the root of the tree. It may be any bytes.
func (c *Client) Path(path string) File { return File{client: c, path: pb.Escape(path)} }

// ID names a file by its id, which Info holds. An id survives renames and is never reused.
func (c *Client) ID(id uint64) File { return File{client: c, id: id} }

type (
	// Info describes a file. Its name and target are raw bytes, already unescaped.
	Info = pb.File
	// Status describes a log's replicas, pointers, settings and copies.
	Status = pb.LogStatus
	// CopyStatus is the progress of an archive or an export.
	CopyStatus = pb.LogStatus_Copy
)

// The kinds of file, as Info.GetKind gives them.
const (
	Log       = pb.Kind_LOG
	Directory = pb.Kind_DIRECTORY
	Symlink   = pb.Kind_SYMLINK
)

func unescaped(info *Info, err error) (*Info, error) {
	if err != nil {
		return nil, err
	}
	info.Name = pb.Unescape(info.Name)
	info.Target = pb.Unescape(info.Target)
	info.Error = pb.Unescape(info.Error)
	return info, nil
}

func (f File) request() *pb.FileRequest { return &pb.FileRequest{Path: f.path, Id: f.id} }

// Stat describes the file, following a symlink.
func (f File) Stat(ctx context.Context) (*Info, error) {
	return unescaped(ask(ctx, f.client, pb.TlogfsClient.Stat, &pb.StatRequest{Path: f.path, Id: f.id}))
}

// Lstat describes the file, or the symlink itself.
func (f File) Lstat(ctx context.Context) (*Info, error) {
	return unescaped(ask(ctx, f.client, pb.TlogfsClient.Stat, &pb.StatRequest{Path: f.path, Id: f.id, NoFollow: true}))
}

// StatLocal describes the file from one node's local state. It needs no quorum, and may be stale.
func (f File) StatLocal(ctx context.Context) (*Info, error) {
	return unescaped(ask(ctx, f.client, pb.TlogfsClient.Stat, &pb.StatRequest{Path: f.path, Id: f.id, Local: true}))
}

// List describes a directory's entries in order of name. One that cannot be described has its Error set.
func (f File) List(ctx context.Context) ([]*Info, error) { return f.list(ctx, false) }

// ListNames is List with only each entry's name, id, kind and target, which is quicker.
func (f File) ListNames(ctx context.Context) ([]*Info, error) { return f.list(ctx, true) }

func (f File) list(ctx context.Context, namesOnly bool) (files []*Info, err error) {
	r := f.client.newRetrier()
	for {
		if files, err = f.listOnce(ctx, &r, namesOnly); err == nil {
			return files, nil
		}
		if err := r.failed(ctx, err); err != nil {
			return nil, err
		}
	}
}

func (f File) listOnce(ctx context.Context, r *retrier, namesOnly bool) (files []*Info, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watchdog := time.AfterFunc(r.timeout(), cancel)
	defer watchdog.Stop()
	stream, err := r.node.rpc.List(ctx, &pb.ListRequest{Path: f.path, Id: f.id, NamesOnly: namesOnly})
	for err == nil {
		var page *pb.ListResponse
		if page, err = stream.Recv(); errors.Is(err, io.EOF) {
			return files, nil
		}
		for _, info := range page.GetFiles() {
			info, _ = unescaped(info, nil)
			files = append(files, info)
		}
		watchdog.Reset(r.timeout())
	}
	return nil, err
}

// Create makes an empty log. It fails if the name exists.
func (f File) Create(ctx context.Context, mode uint32) (*Info, error) {
	return f.CreateAt(ctx, mode, 0, 0)
}

// CreateAt makes an empty log that begins at a record and an offset, to hold a copy of one that has been trimmed.
func (f File) CreateAt(ctx context.Context, mode uint32, first, baseOffset uint64) (*Info, error) {
	return f.create(ctx, &pb.CreateRequest{Mode: &mode, First: first, BaseOffset: baseOffset})
}

// Mkdir makes a directory.
func (f File) Mkdir(ctx context.Context, mode uint32) (*Info, error) {
	return f.create(ctx, &pb.CreateRequest{Kind: Directory, Mode: &mode})
}

// Symlink makes a symlink.
func (f File) Symlink(ctx context.Context, target string) (*Info, error) {
	return f.create(ctx, &pb.CreateRequest{Kind: Symlink, Target: pb.Escape(target)})
}

func (f File) create(ctx context.Context, request *pb.CreateRequest) (*Info, error) {
	request.Path = f.path
	return unescaped(changeName(ctx, f, pb.TlogfsClient.Create, request))
}

func changeName[Request, Response any](ctx context.Context, f File, call method[Request, Response], request Request) (none Response, err error) {
	if f.id != 0 {
		return none, errcode.Invalid.New("a name is made, moved and removed by its path, not by an id")
	}
	return askOnce(ctx, f.client, call, request)
}

// Remove deletes a log or a symlink.
func (f File) Remove(ctx context.Context) error {
	_, err := changeName(ctx, f, pb.TlogfsClient.Remove, &pb.RemoveRequest{Path: f.path})
	return err
}

// Rmdir deletes an empty directory.
func (f File) Rmdir(ctx context.Context) error {
	_, err := changeName(ctx, f, pb.TlogfsClient.Remove, &pb.RemoveRequest{Path: f.path, Directory: true})
	return err
}

// Rename moves the file. If replace is set, it replaces a log that Remove could delete.
func (f File) Rename(ctx context.Context, newPath string, replace bool) error {
	_, err := changeName(ctx, f, pb.TlogfsClient.Rename, &pb.RenameRequest{Path: f.path, NewPath: pb.Escape(newPath), NoReplace: !replace})
	return err
}

// Attrs are changes to a file's attributes. A nil or zero field leaves its attribute unchanged.
type Attrs struct {
	Mode, UID, GID *uint32
	Atime, Mtime   time.Time
}

// SetAttr is chmod, chown and touch. Taking away a log's last write bit closes it.
func (f File) SetAttr(ctx context.Context, a Attrs) error {
	optional := func(t time.Time) *timestamppb.Timestamp {
		if t.IsZero() {
			return nil
		}
		return timestamppb.New(t)
	}
	_, err := askOnce(ctx, f.client, pb.TlogfsClient.SetAttr, &pb.SetAttrRequest{
		Path: f.path, Id: f.id, Mode: a.Mode, Uid: a.UID, Gid: a.GID, Atime: optional(a.Atime), Mtime: optional(a.Mtime),
	})
	return err
}

// GetXattr returns an extended attribute, such as "user.tlog.state".
func (f File) GetXattr(ctx context.Context, name string) (string, error) {
	response, err := ask(ctx, f.client, pb.TlogfsClient.GetXattr, &pb.GetXattrRequest{Path: f.path, Id: f.id, Name: pb.Escape(name)})
	return pb.Unescape(response.GetValue()), err
}

// ListXattrs names the file's extended attributes.
func (f File) ListXattrs(ctx context.Context) (names []string, err error) {
	response, err := ask(ctx, f.client, pb.TlogfsClient.ListXattrs, f.request())
	for _, name := range response.GetNames() {
		names = append(names, pb.Unescape(name))
	}
	return names, err
}

// SetXattr sets an extended attribute, such as "user.tlog.retain.age".
func (f File) SetXattr(ctx context.Context, name, value string) error {
	_, err := askOnce(ctx, f.client, pb.TlogfsClient.SetXattr, &pb.SetXattrRequest{Path: f.path, Id: f.id, Name: pb.Escape(name), Value: pb.Escape(value)})
	return err
}

// RemoveXattr removes an extended attribute, or puts a setting back to its default.
func (f File) RemoveXattr(ctx context.Context, name string) error {
	_, err := askOnce(ctx, f.client, pb.TlogfsClient.SetXattr, &pb.SetXattrRequest{Path: f.path, Id: f.id, Name: pb.Escape(name), Remove: true})
	return err
}

// Status describes a log: its replicas, pointers, settings and copies.
func (f File) Status(ctx context.Context) (*Status, error) {
	status, err := ask(ctx, f.client, pb.TlogfsClient.Status, f.request())
	if err != nil {
		return nil, err
	}
	status.ArchivedTo = pb.Unescape(status.ArchivedTo)
	status.Error = pb.Unescape(status.Error)
	for _, job := range append([]*CopyStatus{status.Archive}, status.Exports...) {
		if job != nil {
			job.Destination = pb.Unescape(job.Destination)
			job.Url = pb.Unescape(job.Url)
			job.Error = pb.Unescape(job.Error)
		}
	}
	return status, nil
}

// CloseLog closes the log permanently, so that it takes no more records.
func (f File) CloseLog(ctx context.Context) error {
	if f.id == 0 { // resolve the path once, so that a retry after a rotation cannot close the successor
		info, err := f.Stat(ctx)
		if err != nil {
			return err
		}
		f = f.client.ID(info.Id)
	}
	_, err := ask(ctx, f.client, pb.TlogfsClient.Close, f.request())
	return err
}

// Rotate renames and closes the log, and puts an empty successor in its place.
func (f File) Rotate(ctx context.Context, newName string) error {
	return f.SetXattr(ctx, "user.tlog.rotate", newName)
}

// Archive starts moving a closed log to a URL below an archive root, or with "" to the first root.
func (f File) Archive(ctx context.Context, url string) error {
	return f.SetXattr(ctx, "user.tlog.archive", url)
}

// Export starts copying the log's present records to a URL, starting at from or, if from is nil, at the first
// retained record. It returns the id under which Status shows the export.
func (f File) Export(ctx context.Context, url string, from *uint64) (uint64, error) {
	response, err := askOnce(ctx, f.client, pb.TlogfsClient.Export, &pb.ExportRequest{Path: f.path, Id: f.id, Url: pb.Escape(url), From: from})
	return response.GetExport(), err
}
