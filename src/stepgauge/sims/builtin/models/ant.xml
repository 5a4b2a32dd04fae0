<mujoco model="ant">
  <!-- 8 kg. Its parts touch the floor, and pass through one another. -->
  <option timestep="0.01" integrator="implicitfast"/>
  <statistic center="0 0 0.3" extent="2"/>
  <visual>
    <global azimuth="110" elevation="-22"/>
    <headlight ambient="0.4 0.4 0.4" diffuse="0.3 0.3 0.3" specular="0 0 0"/>
    <quality shadowsize="1024"/>
  </visual>
  <asset>
    <texture type="skybox" builtin="gradient" rgb1="0.62 0.76 0.92" rgb2="0.95 0.96 0.98" width="32" height="192"/>
    <texture name="tiles" type="2d" builtin="checker" rgb1="0.8 0.8 0.78" rgb2="0.66 0.68 0.7" width="128" height="128"/>
    <material name="tiles" texture="tiles" texuniform="true" specular="0"/>
  </asset>
  <default>
    <joint damping="0.6" armature="0.05"/>
    <geom type="capsule" contype="1" conaffinity="0" rgba="0.75 0.33 0.12 1"/>
    <motor gear="9" ctrlrange="-1 1"/>
    <default class="hip"><joint axis="0 0 1" range="-38 38"/></default>
    <default class="knee"><joint axis="0 1 0" range="-30 30" stiffness="10"/></default>
    <default class="thigh"><geom fromto="0 0 0 0.26 0 0.04" size="0.05" mass="0.5"/></default>
    <default class="shin"><geom fromto="0 0 0 0.2 0 -0.42" size="0.04" mass="0.5"/></default>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1" contype="0" conaffinity="1" material="tiles" rgba="1 1 1 1"/>
    <body name="torso" pos="0 0 0.46">
      <freejoint name="root"/>
      <light mode="trackcom" pos="1 -1 5" dir="-0.2 0.2 -1" diffuse="0.45 0.45 0.45" exponent="4"/>
      <geom type="ellipsoid" size="0.27 0.22 0.13" mass="4" rgba="0.55 0.22 0.1 1"/>
      <frame euler="0 0 45">
        <body name="front_left_thigh" pos="0.22 0 0">
          <joint name="front_left_hip" class="hip"/>
          <geom class="thigh"/>
          <body name="front_left_shin" pos="0.26 0 0.04">
            <joint name="front_left_knee" class="knee"/>
            <geom class="shin"/>
          </body>
        </body>
      </frame>
      <frame euler="0 0 135">
        <body name="rear_left_thigh" pos="0.22 0 0">
          <joint name="rear_left_hip" class="hip"/>
          <geom class="thigh"/>
          <body name="rear_left_shin" pos="0.26 0 0.04">
            <joint name="rear_left_knee" class="knee"/>
            <geom class="shin"/>
          </body>
        </body>
      </frame>
      <frame euler="0 0 225">
        <body name="rear_right_thigh" pos="0.22 0 0">
          <joint name="rear_right_hip" class="hip"/>
          <geom class="thigh"/>
          <body name="rear_right_shin" pos="0.26 0 0.04">
            <joint name="rear_right_knee" class="knee"/>
            <geom class="shin"/>
          </body>
        </body>
      </frame>
      <frame euler="0 0 315">
        <body name="front_right_thigh" pos="0.22 0 0">
          <joint name="front_right_hip" class="hip"/>
          <geom class="thigh"/>
          <body name="front_right_shin" pos="0.26 0 0.04">
            <joint name="front_right_knee" class="knee"/>
            <geom class="shin"/>
          </body>
        </body>
      </frame>
    </body>
  </worldbody>
  <actuator>
    <motor joint="front_left_hip"/>
    <motor joint="front_left_knee"/>
    <motor joint="rear_left_hip"/>
    <motor joint="rear_left_knee"/>
    <motor joint="rear_right_hip"/>
    <motor joint="rear_right_knee"/>
    <motor joint="front_right_hip"/>
    <motor joint="front_right_knee"/>
  </actuator>
</mujoco>
