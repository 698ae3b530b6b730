# The platforms that Talos supports. Each has these keys:
#   format: the image format that the platform imports, which is the default format of `build`
#   since:  the first Talos minor version that supports the platform
akamai: {format: raw.gz, since: v1.7}
alibabacloud: {format: qcow2, since: v1.14}
aws: {format: raw}
azure: {format: vhd}
cloudstack: {format: raw, since: v1.8}
digital-ocean: {format: raw.gz}
equinixMetal: {format: pxe}
exoscale: {format: qcow2, since: v1.3}
gcp: {format: tar.gz}
hcloud: {format: raw}
metal: {format: raw}
nocloud: {format: raw}
opennebula: {format: raw, since: v1.7}
openstack: {format: raw}
oracle: {format: qcow2}
scaleway: {format: raw}
upcloud: {format: raw}
vmware: {format: ova}
vultr: {format: raw}
