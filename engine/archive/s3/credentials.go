package s3

import (
	"fmt"
	"time"

	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/tlogfs/tlogfs/engine/archive/store"
)

// rereadAfter is how often the credentials are reread, so that a running node notices new keys.
const rereadAfter = time.Minute

var errNoCredentials = fmt.Errorf("%w: no usable credentials in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "+
	"or for the profile in the AWS credentials and config files", store.ErrDenied)

func newCredentials(fromInstance bool) *credentials.Credentials {
	if fromInstance {
		return credentials.NewIAM("")
	}
	return credentials.New(&localKeys{Chain: credentials.Chain{
		Providers: []credentials.Provider{&credentials.EnvAWS{}, &credentials.FileAWSCredentials{}},
	}})
}

// localKeys is a credential chain that fails when it finds no keys, where the library's would fall back to
// anonymous access. It hides a provider's error, because a parser's message may quote a key.
type localKeys struct {
	credentials.Chain
	read time.Time // zero after a failure
}

func (k *localKeys) RetrieveWithCredContext(cc *credentials.CredContext) (credentials.Value, error) {
	value, err := k.Chain.RetrieveWithCredContext(cc)
	if err != nil || value.SignerType.IsAnonymous() {
		k.read = time.Time{}
		return credentials.Value{}, errNoCredentials
	}
	k.read = time.Now()
	return value, nil
}

func (k *localKeys) IsExpired() bool { return time.Since(k.read) > rereadAfter || k.Chain.IsExpired() }
