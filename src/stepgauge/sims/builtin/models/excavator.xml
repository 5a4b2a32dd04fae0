<mujoco model="excavator">
  <!-- A machine of about 12 t. Every geom is only for show: the soil acts through the "soil" tendon. -->
  <compiler angle="radian" inertiafromgeom="false"/>
  <option integrator="implicitfast">
    <flag contact="disable"/>
  </option>
  <statistic center="1.6 1.2 1.25" extent="6.5"/>
  <visual>
    <global azimuth="-62" elevation="-28"/>
    <headlight ambient="0.42 0.42 0.42" diffuse="0.25 0.25 0.25" specular="0 0 0"/>
    <map shadowclip="1.2" znear="0.05" zfar="10"/>
    <quality shadowsize="2048" numslices="16" numstacks="8"/>
  </visual>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.55 0.72 0.92" rgb2="0.93 0.95 0.98" width="32" height="192"/>
    <texture name="ground" type="2d" builtin="flat" width="112" height="36"/>
    <material name="ground" texture="ground" specular="0"/>
    <material name="grass" rgba="0.5 0.6 0.36 1" specular="0"/>
    <material name="paint" rgba="0.98 0.72 0.08 1" specular="0.2"/>
    <material name="steel" rgba="0.3 0.31 0.34 1" specular="0.2"/>
    <material name="track" rgba="0.14 0.14 0.15 1" specular="0"/>
    <material name="glass" rgba="0.45 0.65 0.78 1" specular="0.6"/>
    <hfield name="ground" nrow="36" ncol="112" size="2.8 1.8 4 0.1"/>
    <mesh name="boom_foot" vertex="-0.15 -0.17 -0.12  -0.2 -0.17 0.12  1.45 -0.17 0.92  1.6 -0.17 0.4
                                   -0.15 0.17 -0.12  -0.2 0.17 0.12  1.45 0.17 0.92  1.6 0.17 0.4"/>
    <mesh name="boom_head" vertex="1.45 -0.17 0.92  1.6 -0.17 0.4  3.45 -0.17 -0.1  3.52 -0.17 0.12
                                   1.45 0.17 0.92  1.6 0.17 0.4  3.45 0.17 -0.1  3.52 0.17 0.12"/>
    <mesh name="stick" vertex="-0.6 -0.12 0.3  0 -0.12 -0.14  0.15 -0.12 0.36  2.25 -0.12 -0.08  2.25 -0.12 0.1
                               -0.6 0.12 0.3  0 0.12 -0.14  0.15 0.12 0.36  2.25 0.12 -0.08  2.25 0.12 0.1"/>
    <mesh name="cheek" vertex="0 -0.015 0  1 -0.015 0  0.58 -0.015 0.5  0.28 -0.015 0.6  0.02 -0.015 0.4
                               0 0.015 0  1 0.015 0  0.58 0.015 0.5  0.28 0.015 0.6  0.02 0.015 0.4"/>
  </asset>
  <default>
    <geom type="box" contype="0" conaffinity="0" material="paint"/>
    <joint axis="0 -1 0"/>
    <site group="4"/>
    <tendon group="2" width="0.055" rgba="0.22 0.22 0.24 1"/>
    <default class="track"><geom material="track"/></default>
    <default class="wheel"><geom type="cylinder" material="steel" size="0.25 0.26" zaxis="0 1 0"/></default>
    <default class="steel"><geom material="steel"/></default>
    <default class="tooth"><geom material="steel" size="0.1 0.045 0.018" euler="0 0.873 0"/></default>
    <default class="grass"><geom material="grass"/></default>
    <default class="stake"><geom type="cylinder" size="0.03 0.3" rgba="0.95 0.25 0.15 1"/></default>
  </default>

  <worldbody>
    <light type="directional" pos="3 7 12" dir="-0.15 -0.45 -0.88" diffuse="0.55 0.54 0.5" specular="0.1 0.1 0.1"/>
    <geom class="track" pos="0 0.98 0.36" size="1.4 0.25 0.36"/>
    <geom class="track" pos="0 -0.98 0.36" size="1.4 0.25 0.36"/>
    <geom class="track" type="cylinder" pos="1.4 0.98 0.36" size="0.36 0.25" zaxis="0 1 0"/>
    <geom class="track" type="cylinder" pos="-1.4 0.98 0.36" size="0.36 0.25" zaxis="0 1 0"/>
    <geom class="track" type="cylinder" pos="1.4 -0.98 0.36" size="0.36 0.25" zaxis="0 1 0"/>
    <geom class="track" type="cylinder" pos="-1.4 -0.98 0.36" size="0.36 0.25" zaxis="0 1 0"/>
    <geom class="wheel" pos="1.4 0.98 0.36"/>
    <geom class="wheel" pos="-1.4 0.98 0.36"/>
    <geom class="wheel" pos="1.4 -0.98 0.36"/>
    <geom class="wheel" pos="-1.4 -0.98 0.36"/>
    <geom class="steel" pos="0 0 0.38" size="1.05 1.24 0.13"/>
    <geom class="steel" type="cylinder" pos="0 0 0.68" size="0.6 0.2"/>

    <body name="cabin">
      <joint name="slew" axis="0 0 1" armature="15e3" frictionloss="1"/>
      <inertial pos="-0.7 0 1.4" mass="5500" diaginertia="3000 3500 5000"/>
      <geom class="steel" pos="-0.45 0 0.93" size="1.4 1.15 0.07"/>
      <geom pos="-1.1 0 1.4" size="0.7 1.15 0.4"/>
      <geom pos="0.2 -0.75 1.25" size="0.65 0.4 0.25"/>
      <geom class="steel" pos="-1.95 0 1.28" size="0.17 1.1 0.4"/>
      <geom class="track" type="cylinder" pos="-1.3 -0.7 2" size="0.05 0.25"/>
      <geom pos="0.27 0.72 1.75" size="0.67 0.43 0.75"/>
      <geom material="glass" pos="0.3 0.72 1.85" size="0.65 0.36 0.56"/>
      <geom material="glass" pos="0.55 0.72 2" size="0.32 0.44 0.41"/>
      <geom material="glass" pos="-0.09 0.72 2.05" size="0.24 0.44 0.36"/>
      <geom class="steel" pos="0.29 0.72 2.53" size="0.71 0.45 0.03"/>
      <site name="boom_ram_base" pos="0.75 0 1"/>
      <body name="boom" pos="0 0 1.3" gravcomp="1">
        <joint name="boom" range="-0.7 1.1" armature="160e3"/>
        <inertial pos="1.7 0 0" mass="700" diaginertia="30 680 680"/>
        <geom type="mesh" mesh="boom_foot"/>
        <geom type="mesh" mesh="boom_head"/>
        <site name="boom_ram_head" pos="1.6 0 0.45"/>
        <site name="stick_ram_base" pos="1.6 0 0.93"/>
        <body name="stick" pos="3.4 0 0" gravcomp="1">
          <joint name="stick" range="-2.7 -0.4" armature="80e3"/>
          <inertial pos="1.1 0 0" mass="400" diaginertia="10 160 160"/>
          <geom type="mesh" mesh="stick"/>
          <geom class="wheel" size="0.09 0.2"/>
          <site name="stick_ram_head" pos="-0.55 0 0.3"/>
          <site name="bucket_ram_base" pos="0.2 0 0.42"/>
          <site name="bucket_ram_head" pos="1.85 0 0.42"/>
          <site name="rocker" pos="1.85 0 0"/>
          <body name="bucket" pos="2.2 0 0" gravcomp="1">
            <joint name="bucket" range="-2.6 0.9" armature="24e3"/>
            <inertial pos="0.45 0 0.25" mass="350" diaginertia="55 40 70"/>
            <geom class="wheel" size="0.08 0.2"/>
            <geom class="steel" type="mesh" mesh="cheek" pos="0 0.585 0"/>
            <geom class="steel" type="mesh" mesh="cheek" pos="0 -0.585 0"/>
            <geom class="steel" pos="0.79 0 0.25" euler="0 0.872 0" size="0.326 0.6 0.015"/>
            <geom class="steel" pos="0.43 0 0.55" euler="0 0.322 0" size="0.158 0.6 0.015"/>
            <geom class="steel" pos="0.15 0 0.5" euler="0 2.486 0" size="0.164 0.6 0.015"/>
            <geom class="steel" pos="0.01 0 0.2" euler="0 1.621 0" size="0.200 0.6 0.015"/>
            <geom class="tooth" pos="1 -0.52 0"/>
            <geom class="tooth" pos="1 -0.26 0"/>
            <geom class="tooth" pos="1 0 0"/>
            <geom class="tooth" pos="1 0.26 0"/>
            <geom class="tooth" pos="1 0.52 0"/>
            <geom name="load" type="ellipsoid" pos="0.45 0 0.09" size="0.42 0.56 0.48" material="grass"
                  rgba="0.44 0.31 0.2 1"/>
            <site name="edge" pos="1 0 0"/>
            <site name="bucket_ear" pos="0 0 0.35"/>
          </body>
        </body>
      </body>
    </body>

    <body name="anchor" mocap="true" pos="20 0 0">
      <site name="anchor"/>
    </body>
    <body name="site" mocap="true">
      <geom name="ground" type="hfield" hfield="ground" pos="4.4 0 -2" material="ground"/>
      <geom class="grass" pos="-19.2 0 -0.05" size="20.8 1.8 0.05"/>
      <geom class="grass" pos="23.6 0 -0.05" size="16.4 1.8 0.05"/>
      <geom class="grass" pos="0 20.9 -0.05" size="40 19.1 0.05"/>
      <geom class="grass" pos="0 -20.9 -0.05" size="40 19.1 0.05"/>
      <geom class="stake" pos="6.3 1.2 0.3"/>
      <geom class="stake" pos="6.3 -1.2 0.3"/>
    </body>
  </worldbody>

  <tendon>
    <spatial name="soil" group="4" frictionloss="1" solreffriction="0.1 1" solimpfriction="0.999 0.999 0.001">
      <site site="edge"/>
      <site site="anchor"/>
    </spatial>
    <spatial width="0.08"><site site="boom_ram_base"/><site site="boom_ram_head"/></spatial>
    <spatial width="0.07"><site site="stick_ram_base"/><site site="stick_ram_head"/></spatial>
    <spatial><site site="bucket_ram_base"/><site site="bucket_ram_head"/><site site="bucket_ear"/></spatial>
    <spatial width="0.04"><site site="bucket_ram_head"/><site site="rocker"/></spatial>
  </tendon>
  <actuator>
    <velocity name="slew" joint="slew" kv="6e5" forcerange="-40e3 40e3"/>
    <velocity name="boom" joint="boom" kv="3e6" forcerange="-200e3 200e3"/>
    <velocity name="stick" joint="stick" kv="1.45e6" forcerange="-150e3 150e3"/>
    <velocity name="bucket" joint="bucket" kv="4.3e5" forcerange="-70e3 70e3"/>
  </actuator>
</mujoco>
