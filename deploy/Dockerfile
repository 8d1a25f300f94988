# From the repository's root: docker build -f deploy/Dockerfile -t braid .
# Add --build-arg DEVICE=cpu for no GPUs, or --target dlrover for the image that elasticjob.yaml needs.
#
# NOT RUN: no image has been built from this.

FROM condaforge/miniforge3 AS build
ARG DEVICE=cuda
ENV BRAID_HOME=/opt/braid
WORKDIR /src
COPY . .
RUN ./dev --$DEVICE install /opt/installed && rm -rf $BRAID_HOME/ccache

# The program loads its libraries from where it was built.
FROM ubuntu:24.04 AS plain
COPY --from=build /opt/braid /opt/braid
COPY --from=build /opt/installed /usr/local

FROM build AS dlrover-tools
RUN conda env create --yes --prefix /opt/dlrover --file env/dlrover.yml

FROM plain AS dlrover
COPY --from=dlrover-tools /opt/dlrover /opt/dlrover
ENV PATH=/opt/dlrover/bin:$PATH

FROM plain
ENTRYPOINT ["braid"]
