// Package s3 keeps archives in a bucket of Amazon S3 or a service like it.
package s3

import (
	"bytes"
	"cmp"
	"context"
	"crypto/md5"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/encrypt"

	"github.com/tlogfs/tlogfs/engine/archive/store"
	"github.com/tlogfs/tlogfs/tlog/backoff"
)

// attempts is enough tries to survive a stray 503, and few enough to report an outage within seconds.
const attempts = 5

// Config says where a store is. Keys come from the environment.
type Config struct {
	Endpoint string // http://host:port or https://host:port; empty for Amazon
	Region   string // empty for the environment's, or else the bucket's
	Bucket   string
	Prefix   string

	// InstanceCredentials asks the cloud's metadata service for keys.
	InstanceCredentials bool
	Uploads             Uploads
}

// The methods of server-side encryption.
const (
	EncryptAES256 = "AES256"
	EncryptKMS    = "aws:kms"
)

// Uploads says how objects are written.
type Uploads struct {
	// Unconditional is for a server that does not support If-None-Match. Put then looks for the object first.
	Unconditional bool
	// Encryption is the method to ask for, if any. KMSKey implies EncryptKMS.
	Encryption, KMSKey string
}

func (u Uploads) options() (options minio.PutObjectOptions, err error) {
	// The signature covers Content-MD5, so hashing the body again adds nothing.
	options.DisableContentSha256 = true
	if !u.Unconditional {
		options.SetMatchETagExcept("*")
	}
	if u.Encryption == EncryptKMS || u.KMSKey != "" {
		options.ServerSideEncryption, err = encrypt.NewSSEKMS(u.KMSKey, nil)
	} else if u.Encryption == EncryptAES256 {
		options.ServerSideEncryption = encrypt.NewSSE()
	}
	return options, err
}

// Store is the objects below a prefix.
type Store struct {
	client         *minio.Core
	transport      *http.Transport
	bucket, prefix string
	uploads        Uploads
}

// New returns a store. It makes no connection.
func New(c Config) (*Store, error) {
	scheme, host, _ := strings.Cut(cmp.Or(c.Endpoint, "https://s3.amazonaws.com"), "://")
	transport, err := minio.DefaultTransport(scheme == "https")
	if err != nil {
		return nil, err
	}
	transport.ResponseHeaderTimeout = 0 // the context has the deadline
	c.Region = cmp.Or(c.Region, os.Getenv("AWS_REGION"), os.Getenv("AWS_DEFAULT_REGION"))
	client, err := minio.NewCore(host, &minio.Options{
		Creds:      newCredentials(c),
		Secure:     scheme == "https",
		Transport:  transport,
		Region:     c.Region,
		MaxRetries: attempts,
	})
	if err != nil {
		return nil, err
	}
	return &Store{client, transport, c.Bucket, c.Prefix, c.Uploads}, nil
}

func (s *Store) name(key string) string { return path.Join("/", s.prefix, key)[1:] }

// Put implements [store.Store]. With unconditional uploads, the later of two concurrent Puts of one key wins.
func (s *Store) Put(ctx context.Context, key string, data []byte) error {
	if s.uploads.Unconditional {
		_, err := s.client.StatObject(ctx, s.bucket, s.name(key), minio.StatObjectOptions{})
		if err := s.translate(err); !errors.Is(err, store.ErrNoObject) {
			return cmp.Or(err, store.ErrExists)
		}
	}
	return s.translate(s.put(ctx, key, data, md5.Sum(data), s.uploads))
}

func (s *Store) put(ctx context.Context, key string, data []byte, sum [md5.Size]byte, how Uploads) error {
	options, err := how.options()
	if err != nil {
		return err
	}
	pause := backoff.Backoff{Min: 100 * time.Millisecond, Max: time.Second}
	for attempt := 1; ; attempt++ {
		_, err := s.client.PutObject(ctx, s.bucket, s.name(key), bytes.NewReader(data), int64(len(data)),
			base64.StdEncoding.EncodeToString(sum[:]), "", options)
		// Amazon asks for a retry when another call on the key is under way, and the library makes none.
		if minio.ToErrorResponse(err).Code != "ConditionalRequestConflict" || attempt == attempts || !pause.Wait(ctx) {
			return err
		}
	}
}

// Get implements [store.Store].
func (s *Store) Get(ctx context.Context, key string, offset, length int64) (io.ReadCloser, int64, error) {
	var options minio.GetObjectOptions
	if err := options.SetRange(offset, offset+length-1); err != nil {
		return nil, 0, err
	}
	body, info, header, err := s.client.GetObject(ctx, s.bucket, s.name(key), options)
	if minio.ToErrorResponse(err).Code == minio.InvalidRange {
		info, err = s.client.StatObject(ctx, s.bucket, s.name(key), minio.StatObjectOptions{})
		return http.NoBody, info.Size, s.translate(err)
	} else if err != nil {
		return nil, 0, s.translate(err)
	}
	if info.Size == 0 { // an empty object has no ranges, and some servers send it whole
		return body, 0, nil
	}
	sent, total, _ := strings.Cut(header.Get("Content-Range"), "/")
	size, err := strconv.ParseInt(total, 10, 64)
	if err != nil || sent != fmt.Sprintf("bytes %d-%d", offset, min(offset+length, size)-1) {
		return nil, 0, errors.Join(errors.New("the server did not send the range that was asked for"), body.Close())
	}
	return body, size, nil
}

// List implements [store.Store].
func (s *Store) List(ctx context.Context, dir string) (entries []store.Entry, err error) {
	prefix := strings.TrimPrefix(s.name(dir)+"/", "/")
	for object := range s.client.ListObjectsIter(ctx, s.bucket, minio.ListObjectsOptions{Prefix: prefix}) {
		if object.Err != nil {
			return nil, s.translate(object.Err)
		}
		// S3 keys are arbitrary text. A key that is not a clean path was not written by tlogfs.
		if name, isDir := strings.CutSuffix(strings.TrimPrefix(object.Key, prefix), "/"); name != "" && name != "." && name != ".." {
			entries = append(entries, store.Entry{Name: name, IsDir: isDir})
		}
	}
	return entries, ctx.Err() // the library ends a cancelled listing without an error
}

// Sweep implements [store.Store]. It does nothing, because an interrupted request leaves no object.
func (*Store) Sweep(context.Context, string) error { return nil }

// Remove implements [store.Store].
func (s *Store) Remove(ctx context.Context, key string) error {
	err := s.translate(s.client.RemoveObject(ctx, s.bucket, s.name(key), minio.RemoveObjectOptions{}))
	if errors.Is(err, store.ErrNoObject) {
		return nil
	}
	return err
}

// RemoveDir implements [store.Store]. It does nothing, because a prefix goes with its last object.
func (*Store) RemoveDir(context.Context, string) error { return nil }

// Close implements [store.Store].
func (s *Store) Close() error {
	s.transport.CloseIdleConnections()
	return nil
}

// translate keeps the code of the server's answer and drops its message, which
// may quote the access key or the session token.
func (s *Store) translate(err error) error {
	answer, ok := errors.AsType[minio.ErrorResponse](err)
	if !ok {
		return err
	}
	err = fmt.Errorf("the server answered %d %.64q", answer.StatusCode, answer.Code)
	switch {
	case answer.Code == minio.NoSuchKey:
		return store.ErrNoObject
	case answer.Code == minio.NoSuchBucket:
		return fmt.Errorf("bucket %s %w", s.bucket, store.ErrNotFound)
	case answer.StatusCode == http.StatusPreconditionFailed:
		return store.ErrExists
	case answer.Code == "InvalidObjectState":
		return store.ErrCold
	case answer.Code == "ExpiredToken":
		return fmt.Errorf("%w: %w: the session token has expired", store.ErrDenied, err)
	case answer.Code == "InvalidToken", answer.Code == "InvalidTokenId", answer.Code == "InvalidAccessKeyId":
		return fmt.Errorf("%w: %w: the access key is unknown, or its session token is missing, wrong or expired", store.ErrDenied, err)
	case answer.StatusCode == http.StatusForbidden, answer.StatusCode == http.StatusUnauthorized:
		return fmt.Errorf("%w: %w", store.ErrDenied, err)
	case answer.Code == minio.AuthorizationHeaderMalformed, answer.StatusCode == http.StatusMovedPermanently:
		return fmt.Errorf("%w; is the region right?", err)
	}
	return err
}
