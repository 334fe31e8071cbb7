package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"
	"github.com/aws/smithy-go/logging"
)

type bucket struct {
	client *s3.Client
	name   *string
	prefix string // "" or ends in a slash
}

func openBucket(ctx context.Context, path string) (Store, error) {
	settings, err := config.LoadDefaultConfig(ctx, config.WithDefaultRegion("us-east-1"), config.WithLogger(logging.Nop{}))
	if err != nil {
		return nil, err
	}
	name, prefix, _ := strings.Cut(path+"/", "/")
	// Servers other than Amazon's seldom have a host name for each bucket.
	client := s3.NewFromConfig(settings, func(o *s3.Options) { o.UsePathStyle = o.BaseEndpoint != nil })
	return &bucket{client, &name, prefix}, nil
}

func (b *bucket) key(name string) *string { return aws.String(b.prefix + name) }

func translate(err error) error {
	if api, ok := errors.AsType[smithy.APIError](err); ok {
		switch api.ErrorCode() {
		case "NoSuchKey":
			return fs.ErrNotExist
		case "PreconditionFailed":
			return fs.ErrExist
		}
		return fmt.Errorf("S3 says %s: %s", api.ErrorCode(), api.ErrorMessage())
	}
	return err
}

func (b *bucket) Put(ctx context.Context, name string, data []byte) error {
	_, err := b.client.PutObject(ctx, &s3.PutObjectInput{Bucket: b.name, Key: b.key(name), Body: bytes.NewReader(data), IfNoneMatch: aws.String("*")})
	return translate(err)
}

func (b *bucket) Get(ctx context.Context, name string) ([]byte, error) {
	object, err := b.client.GetObject(ctx, &s3.GetObjectInput{Bucket: b.name, Key: b.key(name)})
	if err != nil {
		return nil, translate(err)
	}
	defer object.Body.Close()
	data := bytes.NewBuffer(make([]byte, 0, aws.ToInt64(object.ContentLength)+bytes.MinRead))
	_, err = data.ReadFrom(object.Body)
	return data.Bytes(), err
}

func (b *bucket) Delete(ctx context.Context, name string) error {
	_, err := b.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: b.name, Key: b.key(name)})
	return translate(err)
}

func (b *bucket) List(ctx context.Context, folder string, page func([]File) error) error {
	for pages := s3.NewListObjectsV2Paginator(b.client, &s3.ListObjectsV2Input{Bucket: b.name, Prefix: b.key(folder)}); pages.HasMorePages(); {
		listed, err := pages.NextPage(ctx)
		if err != nil {
			return translate(err)
		}
		files := make([]File, len(listed.Contents))
		for i, object := range listed.Contents {
			files[i] = File{strings.TrimPrefix(aws.ToString(object.Key), b.prefix), aws.ToInt64(object.Size), aws.ToTime(object.LastModified)}
		}
		if err := page(files); err != nil {
			return err
		}
	}
	return nil
}
