# build.sh sets the variables, and lays out the files in $PREFIX.
name: keelq
arch: ${ARCH}
version: ${VERSION}
version_schema: none
section: net
priority: optional
maintainer: ${MAINTAINER}
license: Apache-2.0
description: |
  durable, transactional message queue manager
  keelq confirms persistent work only once that is on disk. It speaks AMQP 1.0
  and REST, and runs IBM MQ's MQSC scripts.
depends:
  - passwd
contents:
  - src: ${PREFIX}
    dst: /usr
    type: tree
    expand: true
scripts:
  postinstall: packaging/deb/postinst
  preremove: packaging/deb/prerm
  postremove: packaging/deb/postrm
